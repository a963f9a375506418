"""Reads the files that an index lists for a package, with unearth."""

import os
import re
import ssl
from collections import defaultdict
from collections.abc import Iterable
from functools import cache
from typing import Any, cast

import httpx2
from packaging.version import Version
from unearth import Link, PackageFinder, TargetPython
from unearth.auth import MultiDomainBasicAuth
from unearth.collector import collect_links_from_location
from unearth.evaluator import Evaluator
from unearth.fetchers import Fetcher, PyPIClient

from whydied.experiment.deps.installation import Installation
from whydied.experiment.deps.settings import Settings
from whydied.model import InputError
from whydied.model.side import PackageSource
from whydied.read.packages.options import host_of, without_credentials

PUBLIC_URL = PackageFinder().sources[0]["url"]
_TIMEOUT = 30


class Pages:
    """The indexes' pages, each fetched once."""

    def __init__(self, python: Installation, settings: Settings, trusted: Iterable[str], *, may_build: bool) -> None:
        self._target = TargetPython(Version(python.version).release, python.abis, python.abis[0][:2])
        self._settings, self._trusted, self._may_build = settings, list(trusted), may_build
        self.files, self._client = cache(self._files), cache(self._new_client)

    def _files(self, place: PackageSource, name: str) -> dict[Version, list[Link]]:
        """By version, whether or not they can be installed here."""
        url = place.url or PUBLIC_URL
        if self._settings.is_offline and not url.startswith("file:"):
            return {}
        page = Link(without_credentials(url if place.is_flat else f"{url.rstrip('/')}/{name}/"))
        if page.is_file and not page.file_path.exists():
            return {}
        evaluator, files = Evaluator(name, ignore_compatibility=True, allow_yanked=True), defaultdict(list)
        try:
            for link in collect_links_from_location(self._client(place), page, expand=place.is_flat):
                if package := evaluator.evaluate_link(link):
                    files[Version(str(package.version))].append(link)
        except (httpx2.HTTPError, httpx2.InvalidURL, OSError, ValueError) as error:
            reason = without_credentials(str(error))
            raise InputError(f"Cannot reach the package index at {host_of(url)}: {reason}") from None
        return dict(files)

    def installable(self, name: str, files: Iterable[Link]) -> list[Link]:
        """The files that suit the tested Python's tags and version."""
        evaluator = Evaluator(name, self._target, allow_yanked=True)
        return [file for file in files if (file.is_wheel or self._may_build) and evaluator.evaluate_link(file)]

    def _new_client(self, place: PackageSource) -> Fetcher:
        url, settings = place.url or PUBLIC_URL, self._settings

        client = _Client(
            trusted_hosts=self._trusted,
            verify=ssl.create_default_context(cafile=settings.certificate) if settings.certificate else True,
            proxy=settings.proxy_for(url),
            auth=_login(place) or MultiDomainBasicAuth(prompting=False, index_urls=[url]),
            timeout=_TIMEOUT,
            follow_redirects=True,
        )
        client.root = f"{without_credentials(url).rstrip('/')}/"
        return cast(Fetcher, client)


class _Client(PyPIClient):
    """unearth takes any error for an empty page, but an index that fails must not pass for one without the package."""

    root: str

    def get(self, url: Any, **options: Any) -> httpx2.Response:
        response = super().get(url, **options)
        status = response.status_code
        # An index in a bucket answers 403 for a package that it lacks.
        if status in (404, 410) or (status == 403 and super().get(self.root).is_success):
            return response
        if status in (401, 403):
            advice = "Give them in its URL, in ~/.netrc, or in UV_INDEX_<NAME>_USERNAME and UV_INDEX_<NAME>_PASSWORD."
            raise httpx2.HTTPError(f"it wants credentials, or refused them (HTTP {status}). {advice}")
        if response.is_error:
            raise httpx2.HTTPError(f"HTTP {status}")
        return response

    def iter_secure_origins(self) -> Iterable[tuple[str, str, str]]:
        """The user named this index, so it is read over plain HTTP too, as uv does."""
        return [("*", "*", "*")]


def _login(place: PackageSource) -> tuple[str, str] | None:
    prefix = "UV_INDEX_" + re.sub(r"\W", "_", place.name or "").upper()
    user, password = (os.environ.get(f"{prefix}_{part}", "") for part in ("USERNAME", "PASSWORD"))
    return (user, password) if password else None
