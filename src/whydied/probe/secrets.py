"""Keeps the environment's secrets out of the text that we store."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping

_FRAGMENTS = ("SECRET", "PASSWORD", "PASSWD", "PASSPHRASE", "CREDENTIAL", "APIKEY", "ACCESSKEY", "WEBHOOK")
_WORDS = {"TOKEN", "KEY", "PASS", "AUTH", "AUTHORIZATION", "COOKIE", "PAT", "DSN", "PRIVATE", "JWT"}
_SHORTEST = 6
"""Masking a value like "1" or "true" would shred ordinary text and hide nothing."""


def is_secret(name: str, value: str) -> bool:
    name = name.upper()
    if any(part in name for part in _FRAGMENTS) or name.endswith("TOKEN"):
        return True
    return not _WORDS.isdisjoint(name.split("_")) or bool(_url_password(value))


def _url_password(value: str) -> str:
    authority = value.partition("://")[2].partition("/")[0]
    return authority.rpartition("@")[0].rpartition(":")[2]


class Secrets:
    """Replaces each secret with a placeholder that names its variable, and back."""

    def __init__(self, environ: Mapping[str, str]) -> None:
        pairs = []
        for name, value in environ.items():
            if is_secret(name, value):
                pairs += [(value, f"<secret:{name}>"), (_url_password(value), f"<password:{name}>")]
        self._pairs = sorted((p for p in pairs if len(p[0]) >= _SHORTEST), key=lambda p: -len(p[0]))

    def mask(self, text: str) -> str:
        """The text without secrets, and without the lone surrogates that JSON cannot hold."""
        for value, placeholder in self._pairs:
            if value in text:
                text = text.replace(value, placeholder)
        return text if text.isascii() else text.encode("utf-8", "backslashreplace").decode()

    def unmask(self, text: str) -> str:
        for value, placeholder in self._pairs:
            text = text.replace(placeholder, value)
        return text
