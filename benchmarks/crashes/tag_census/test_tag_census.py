"""Counting the tags of XML documents with the system's expat."""

import ctypes
from collections import Counter

expat = ctypes.CDLL("libexpat.so.1")
OnStart = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p)
expat.XML_ParserCreate.restype = ctypes.c_void_p
expat.XML_SetStartElementHandler.argtypes = [ctypes.c_void_p, OnStart]
expat.XML_Parse.argtypes = [ctypes.c_void_p, ctypes.c_char_p, ctypes.c_int, ctypes.c_int]
expat.XML_ParserFree.argtypes = [ctypes.c_void_p]


class Census:
    def __init__(self):
        self.parser = expat.XML_ParserCreate(None)
        self.tags = Counter()

    def count_tags(self):
        expat.XML_SetStartElementHandler(self.parser, OnStart(lambda _, name, __: self.tags.update([name])))

    def feed(self, text, last=False):
        return expat.XML_Parse(self.parser, text, len(text), last) == 1

    def close(self):
        expat.XML_ParserFree(self.parser)


def well_formed(text):
    census = Census()
    verdict = census.feed(text, last=True)
    census.close()
    return verdict


def test_well_formed():
    assert well_formed(b"<a><b/></a>")


def test_unbalanced():
    assert not well_formed(b"<a><b></a>")


def test_shopping_list():
    census = Census()
    census.count_tags()
    for piece in (b"<list>", *[b"<item/>"] * 200, b"</list>"):
        assert census.feed(piece)
    census.close()
    assert census.tags[b"item"] == 200


def test_empty_text():
    assert not well_formed(b"")
