from ledgers import Reader


def test_commas():
    assert Reader().fields("rent,900,EUR") == 3


def test_quotes():
    assert Reader().fields('"rent, May",900') == 2


def test_bank_export():
    reader = Reader(";")
    lines = [f"entry {n};{n},50;EUR" for n in range(20)]
    assert sorted(map(reader.fields, lines)) == [3] * 20


def test_comments():
    assert Reader().fields("rent,900 # paid, late") == 2
