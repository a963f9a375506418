"""Masks the secrets that nobody named, but that can be told by their shape or by the label before them."""

from __future__ import annotations

import re
from functools import lru_cache
from typing import Iterator

from . import STOCK

MASK = "<secret>"
TOKENS = re.compile(
    r"\b(?:gh[opsur]_|github_pat_|glpat-|xox[abeprs]-|pypi-Ag|sk-(?:ant|proj)-|[sr]k_live_|AIza)[\w-]{16,}"
    r"|\b(?:hf_|npm_|sk-)[A-Za-z0-9]{30,}|\b(?:AKIA|ASIA)[0-9A-Z]{16}\b"
    r"|\beyJ[\w-]{8,4096}\.[\w-]{8,}\.[\w-]{8,}"
    r"|-----BEGIN [A-Z ]{0,20}PRIVATE KEY-----[\w\s+/=:,]*"
)
_NAME = r"(?:token|secret|passw(?:or)?d|passphrase|_pwd|pgpass|(?:api|access|private|secret)[-_]?key|credentials?)"
_LABELLED = re.compile(
    rf"""(?ix)
    ( ://[^\s/:@<]{{0,200}}: (?=[^\s/@]{{6,200}}@)
    | \bbearer\ (?=[\w.~+/=-]{{12}})
    | \bauthorization["']?:\ b?["']?basic\ (?=[\w+/=]{{8}})
    | {_NAME}["']?(?:=|:\ )["']?
    | (?<!\S)--[\w-]{{0,40}}{_NAME}\ ["']?(?!-)
    ) (?![<$]) ([^\s"'@&\]]{{4,}})"""
)
_CODE = re.compile(r"(?:None|True|False|null|true|false|\*+)\W*$|0x[0-9a-f]+\W*$|[\w.]+[(\[]|\{|\S+\.py\b")

_VARIABLE = (
    r"(?:token\d?|(?:secret|passw(?:or)?d|passphrase|credential)(?:s|\d|_\w{1,30})?|(?<![a-z])(?:pwd|auth)|_pass"
    r"|authorization|(?:api|access|account|auth|encryption|license|private|secret|signing)[-_]?keys?\d?)"
)
_ASSIGNED = re.compile(
    rf"""(?ix) {_VARIABLE}
    (?: \\?["'][\])]? \ *(?:[:,]|[=!]?=)             # a key, or the name in setenv("TOKEN", ...)
      | (?:\ *:\ *[\w.\[\]|,\ ]{{1,60}}?)?\ *[:=!+]?=  # with or without an annotation
      | \ +(?:not\ +)?in(?=\ *[(\[{{])
      | (?=\()                                        # set_password(...)
    )"""
)
_STRING = r"""(?<!\w)(?i:[rbfut]{0,2})(?P<quote>\\?(?:"{3}|'{3}|"|'))"""
_COMPARED = re.compile(
    rf"""{_STRING}(?P<text>[^"'\n]{{4,400}})(?P=quote) *[=!]= *(?P<name>[\w.\["']{{0,80}}?(?i:{_VARIABLE}))\b"""
)
_EXPRESSION = re.compile(
    rf"""{_STRING}(?P<text>(?:(?!(?P=quote))(?:\\.|.|(?<=["']{{3}})\n|\n(?=[^"']*["']{{3}})))*)(?:(?P=quote))?"""
    r"""|(?P<open>[(\[{])|(?P<close>[)\]}])"""
    r"""|(?P<end>,(?! *(?i:[rbfu]{0,2})(?P<next>"{3}|'{3}|"|')[^"']*(?P=next)(?![ "']*:))"""
    r"""|[:;#\n"']|(?<=\w)=(?!=)| and )"""
)
_LONGEST_EXPRESSION = 4000
_HARMLESS = re.compile(r"<(?:secret|password)[\w:]*>|\$?\{[^{}]*\}|\$\w+|\*+|utf-?8|ascii")


@lru_cache(64)  # a death's dump comes several times, and the next death's is often the same
def mask_shapes(text: str) -> str:
    text = TOKENS.sub(MASK, text)
    if "'" in text or '"' in text:
        text = _mask_literals(text)
    may_have_label = "=" in text or " " in text or "://" in text  # few test ids do, and there may be 50,000
    return _LABELLED.sub(_hide, text) if may_have_label else text


def _hide(match: re.Match[str]) -> str:
    label, value = match[1].lower(), match[2]
    word = value.rstrip(".,;:)}")
    if _CODE.match(value) or word.lower() in STOCK:
        return match[0]
    # Parsers speak of tokens, and sentences go on after "password: ", so there the value must look made by a machine.
    is_prose = label.startswith(("token", "bearer")) or label.endswith((": ", "token "))
    is_random = len(word) >= 8 and (any(map(str.isdigit, word)) or len(word) >= 20) and not word.isdigit()
    is_qualified = label.startswith("token") and len(word) >= 8 and match.string.endswith(("_", "-"), 0, match.start())
    return match[1] + MASK if is_random or is_qualified or not is_prose else match[0]


def _mask_literals(text: str) -> str:
    """Masks the strings that source code assigns to a secret's name, or compares with one."""
    found = [(label[0], each) for label in _ASSIGNED.finditer(text) for each in _strings_after(label)]
    found += [(each["name"], each) for each in _COMPARED.finditer(text)] if "==" in text or "!=" in text else []
    kept, done = [], 0
    for start, end in sorted(each.span("text") for label, each in found if _may_be_secret(label, each["text"])):
        if start >= done:
            kept += [text[done:start], MASK]
            done = end
    return "".join(kept) + text[done:]


def _strings_after(label: re.Match[str]) -> Iterator[re.Match[str]]:
    """Those of the one expression that follows. It may be a line out of context, which no parser would take."""
    depth = 0
    for piece in _EXPRESSION.finditer(label.string, label.end(), label.end() + _LONGEST_EXPRESSION):
        depth += bool(piece["open"]) - bool(piece["close"])
        closes_a_string = piece.start() == label.end() and re.match(r"""["'][ ,)\]}]""", piece[0])  # "token=" + x
        if depth < 0 or closes_a_string or (depth == 0 and piece["end"]):
            return
        is_key = depth > 0 and re.fullmatch(rf"[A-Z_]+|(?i:[a-z_-]*{_VARIABLE})", piece["text"] or "")  # env["TOKEN"]
        if piece["text"] and not is_key:
            yield piece


def _may_be_secret(label: str, text: str) -> bool:
    if len(text) < 4 or text.lower() in STOCK or _HARMLESS.fullmatch(text):
        return False
    if label.endswith(",") and not label.isupper():  # it may be a list of fields' names
        return not text.replace("_", "").isalpha() and not text.startswith("-")
    # A parser's tokens are short, or constants.
    return "token" not in label.lower() or (len(text) >= 8 and not re.fullmatch("[A-Z_]+", text))
