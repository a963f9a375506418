import io

from spools import Spool


class Archive:
    def __init__(self, index):
        self.index = index
        self.data = b""

    def write(self, data):
        self.data += data

    def __del__(self):
        self.index.extend({"offset": [offset], "byte": [byte]} for offset, byte in enumerate(self.data))


def test_flush():
    sink = io.BytesIO()
    spool = Spool(sink)
    spool.write(b"page one")
    spool.flush()
    assert sink.getvalue() == b"page one"


def test_full():
    assert Spool(io.BytesIO()).write(bytes(600)) == 512


def test_archives_are_indexed():
    index = []
    for _ in range(5):
        spool = Spool(Archive(index))
        spool.write(bytes(400))
        spool.flush()
    del spool
    assert len(index) == 2000


def test_nothing_pending():
    assert Spool(io.BytesIO()).flush() == 0
