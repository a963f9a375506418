"""All that decides what is a secret. `store/masking.py` applies it to whole events, reports and bundles.

This module knows secrets by their names, in an environment or a command. `escapes` has their other spellings, `shapes`
finds those that nobody named, and `own` follows those of one tested process.
"""

from __future__ import annotations

from os import stat

from .escapes import spellings

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator, Mapping

_FRAGMENTS = ("SECRET", "PASSWORD", "PASSWD", "PASSPHRASE", "CREDENTIAL", "APIKEY", "ACCESSKEY", "WEBHOOK")
_WORDS = {"TOKEN", "KEY", "PASS", "PWD", "AUTH", "AUTHORIZATION", "COOKIE", "PAT", "DSN", "PRIVATE", "JWT"}
_OPTION_ENDS = (
    *("TOKEN", "SECRET", "PASSWORD", "PASSWD", "PASSPHRASE", "CREDENTIAL", "CREDENTIALS", "_PWD"),
    *(f"{kind}{gap}KEY" for kind in ("API", "ACCESS", "ACCOUNT", "PRIVATE", "SECRET") for gap in ("", "_")),
)
_NO_PASSWORDS = ("BYPASS", "ASKPASS", "COMPASS")
_FIELD_HINTS = ("pwd=", "password=", "key=", "token=", "secret=")
_HOLDS_OPTIONS = ("OPTS", "OPTIONS", "ARGS", "FLAGS")
_SHORTEST = 6
"""Masking a value like "1" or "true" would shred ordinary text and hide nothing."""
STOCK = {"password", "passwd", "secret", "postgres", "testing", "example", "default", "enabled", "disabled", "required"}
"""So would masking these."""
_OPENINGS = ("<secret:", "<password:")


def is_secret(name: str, value: str) -> bool:
    name = name.upper()
    if any(part in name for part in _FRAGMENTS) or name.endswith("TOKEN"):
        return True
    if name.endswith("PASS") and not name.endswith(_NO_PASSWORDS):
        return True
    return (name != "PWD" and not _WORDS.isdisjoint(name.split("_"))) or bool(_password_in(value))


def may_hold_secret(name: str, value: str) -> bool:
    return is_secret(name, value) or name.endswith(_HOLDS_OPTIONS)


def is_secret_option(word: str) -> bool:
    return word.startswith("-") and _names_secret(_variable(word))


class Secrets:
    """Replaces each secret, however it is escaped, with a placeholder that names its variable, and back."""

    def __init__(self, environ: Mapping[str, str], command: Iterable[str] = ()) -> None:
        self.variables: dict[tuple[str, str], None] = {}
        """Each name and value that it has learnt, in order."""
        self._placeholders: dict[str, str] = {}
        self._values: dict[str, str] = {}
        self._longest_first: list[str] = []
        self.learn(environ, command)

    def learn(self, environ: Mapping[str, str], command: Iterable[str] = ()) -> None:
        for name, value in sorted(pair for pair in environ.items() if is_secret(*pair)):
            self._add(name, value)
        options = [value for name, value in sorted(environ.items()) if name.endswith(_HOLDS_OPTIONS)]
        for name, value in _arguments([*options, *command]):
            if value not in self._placeholders:
                self._add(self._unused(name), value)

    def copy(self) -> Secrets:
        other = Secrets({})
        for name, value in self.variables:
            other._add(name, value)
        return other

    def mask(self, text: str) -> str:
        for spelling in self._longest_first:
            if spelling in text:
                text = _replaced(text, spelling, self._placeholders[spelling])
        return text

    def unmask(self, text: str) -> str:
        for placeholder, value in self._values.items():
            text = text.replace(placeholder, value)
        return text

    def _unused(self, name: str) -> str:
        """An argument is named after its option, unless that would pass it off as some other value."""
        names = (name, *(f"{name}_{number}" for number in range(2, 100)))
        return next((each for each in names if f"<secret:{each}>" not in self._values), name)

    def _add(self, name: str, value: str) -> None:
        if (name, value) in self.variables or any(opening in value for opening in _OPENINGS):
            return
        self.variables[name, value] = None
        for label, secret in ((f"secret:{name}", value), (f"password:{name}", _password_in(value))):
            self._values.setdefault(f"<{label}>", secret)
            if len(secret) < _SHORTEST or secret.lower() in STOCK or (secret[0] == "/" and _exists(secret)):
                continue
            if self._placeholders.get(secret, ":::").count(":") > 1:  # its own name beats another's escape
                self._placeholders[secret] = f"<{label}>"
            for how, spelling in spellings(secret).items():
                self._values.setdefault(f"<{label}:{how}>", spelling)
                if len(spelling) >= _SHORTEST:
                    self._placeholders.setdefault(spelling, f"<{label}:{how}>")
        self._longest_first = sorted(self._placeholders, key=len, reverse=True)


def _replaced(text: str, secret: str, placeholder: str) -> str:
    is_word = all(part.isalpha() and part.islower() and len(part) <= 8 for part in secret.split("_"))
    kept, done, start = [], 0, text.find(secret)
    while start >= 0:
        end = start + len(secret)
        if _in_placeholder(text, start, end) or (is_word and _in_name(text, start, end)):
            start = text.find(secret, start + 1)
        else:
            kept += [text[done:start], placeholder]
            done, start = end, text.find(secret, end)
    return "".join(kept) + text[done:]


def _in_placeholder(text: str, start: int, end: int) -> bool:
    opening = text.rfind("<", max(0, start - 200), start)
    if opening < 0 or not text.startswith(_OPENINGS, opening):
        return False
    return end <= text.find(">", opening, opening + 200)


def _in_name(text: str, start: int, end: int) -> bool:
    """A password such as "runner" is also a part of paths and of functions' names, where it gives nothing away."""
    before, after = text[max(0, start - 1) : start], text[end : end + 1]
    follows_escape = text[max(0, start - 2) : start - 1] in ("\\", "-") or text[max(0, start - 3) : start - 2] == "%"
    if after.isalnum() or after in ("_", "/") or text.startswith((".py", ".so"), end):
        return True
    return before in ("_", "/") or (before.isalnum() and not follows_escape)


def _password_in(value: str) -> str:
    """The password of a URL or of a connection string."""
    authority = value.partition("://")[2].partition("/")[0]
    return authority.rpartition("@")[0].rpartition(":")[2] or next((secret for _, secret in _fields(value)), "")


def _fields(text: str) -> Iterator[tuple[str, str]]:
    """The secrets of a connection string, such as `Uid=me;Pwd=...`, each with a name for its variable."""
    if ";" in text and any(hint in text.lower() for hint in _FIELD_HINTS):
        for key, _, value in (field.strip().partition("=") for field in text.split(";")):
            if _names_secret(_variable(key)) and _is_literal(value):
                yield "CONNECTION_PASSWORD", value


def _header(text: str) -> Iterator[tuple[str, str]]:
    """The secret of an HTTP header, such as `X-Api-Key: ...`."""
    key, colon, rest = text.partition(": ")
    name, words = _variable(key), rest.split()
    is_named = _names_secret(name) or name in ("AUTHORIZATION", "COOKIE")
    if colon and is_named and 0 < len(words) <= 2 and _is_literal(words[-1]):  # the first of two is the scheme
        yield name, words[-1]


def _arguments(words: Iterable[str], *, in_script: bool = False) -> Iterator[tuple[str, str]]:
    """The secrets of a command, each with the name of a variable that could hold it."""
    previous = ""
    for word in words:
        key, equals, value = word.partition("=")
        if not (equals and _variable(key).isidentifier()):
            key, value = previous if previous.startswith("-") and "=" not in previous else "", word
        previous, name = word, _variable(key)
        if key.isupper() and not key.startswith("-"):
            is_named = is_secret(key, "")
        else:  # in a script, `token=name` may well be code
            is_named = _names_secret(name) and (key.startswith("-") or not in_script)
        if is_named and _is_literal(value):
            yield name, value
        elif parts := [*_header(value), *_fields(value)]:
            yield from parts
            yield from _arguments(_split(value), in_script=True) if " " in value else ()
        elif len(value.split()) > 1 and len(inner := _split(value)) > 1:
            yield from _arguments(inner, in_script=True)
        elif ".py::" not in value:  # a test's id is no place for a real one, and must stay as it is
            for password in _url_passwords(value):
                yield f"{name if len(name) > 1 else 'URL'}_PASSWORD", password


def _variable(option: str) -> str:
    return option.lstrip("-").upper().replace("-", "_").replace(".", "_")


def _names_secret(name: str) -> bool:
    is_password = name == "PWD" or (name.endswith("PASS") and not name.endswith(_NO_PASSWORDS))
    is_switch = name.startswith(("NO_", "USE_", "WITH_"))
    return (is_password or name.endswith(_OPTION_ENDS)) and name.isidentifier() and not is_switch


def _is_literal(value: str) -> bool:
    """False for the next option, a file of tests, or a reference to the secret."""
    return len(value) >= _SHORTEST and not value.startswith(("-", "$", "`")) and not _exists(value.partition("::")[0])


def _url_passwords(text: str) -> Iterator[str]:
    for rest in text.split("://")[1:]:
        user, colon, password = rest.partition("/")[0].rpartition("@")[0].partition(":")
        is_token = len(user) >= 20 or (len(user) >= 8 and not user.islower())  # which may stand for both
        secret = password if colon else user if is_token else ""
        if _is_literal(secret) and secret.lower() not in STOCK and not secret.startswith("{"):
            yield secret


def _split(line: str) -> list[str]:
    """Roughly as a shell would. `shlex` would load `re` into every Python."""
    words, quote = [""], ""
    for character in line:
        if character == quote or (not quote and character in "'\""):
            quote = "" if quote else character
        elif not quote and (character.isspace() or character in ";&|"):
            words.append("")
        else:
            words[-1] += character
    return [word for word in words if word]


def _exists(path: str) -> bool:
    try:
        stat(path)
    except (OSError, ValueError):
        return False
    return True
