"""Which remote cache a build uses, from the settings and the environment."""

from __future__ import annotations

import os
import re
from typing import NamedTuple

from poolbuild.errors import UsageError
from poolbuild.jobs import Json
from poolbuild.project.file_names import to_path

# The one folder that poolbuild writes within a remote cache.
REMOTE_LAYOUT = "v1"
_ADDRESS, _READ_ONLY = "POOLBUILD_REMOTE_CACHE", "POOLBUILD_REMOTE_CACHE_READ_ONLY"
_SWITCH = dict.fromkeys(("1", "true", "yes", "on"), True) | dict.fromkeys(
    ("0", "false", "no", "off"), False
)


class RemoteAddress(NamedTuple):
    """Where the remote cache is, and how this build may use it."""

    # A URL, which may hold credentials, or a folder's absolute path.
    location: str
    is_read_only: bool = False
    # Otherwise it is from the settings, which whoever wrote the project chose.
    is_from_environment: bool = False

    @property
    def scheme(self) -> str:
        """Empty for a folder."""
        return self.location.partition("://")[0].lower() if "://" in self.location else ""

    def __repr__(self) -> str:
        """Without credentials. No other form may be shown or sent on."""
        return without_credentials(self.location)


def without_credentials(location: str) -> str:
    scheme, is_url, rest = location.partition("://")
    if not is_url:
        return location
    # A password may hold "?" or "/", and a query may hold "@": then nothing is safe to show.
    if re.search(r"[?#].*@", rest):
        return f"{scheme}://..."
    return f"{scheme}://{re.split('[?#]', rest.rpartition('@')[2])[0]}"


def parse_setting(value: object) -> str:
    if not isinstance(value, str) or "\0" in value:
        raise UsageError("expected a URL or a folder")
    if without_credentials(value) != value:
        raise UsageError(
            "the URL holds credentials or a query, and settings get committed",
            f"set POOLBUILD_REMOTE_TOKEN and POOLBUILD_REMOTE_HOST, or the whole URL in {_ADDRESS}",
        )
    return value


def chosen_remote(settings: Json, root: str) -> RemoteAddress | None:
    location = os.environ.get(_ADDRESS, str(settings.get("remote-cache", ""))).strip()
    if not location:
        return None
    is_read_only = settings.get("remote-cache-read-only", False)
    if written := os.environ.get(_READ_ONLY, "").lower():
        if written not in _SWITCH:
            raise UsageError(f"{_READ_ONLY} is {written!r}", "set it to 1 or 0")
        is_read_only = _SWITCH[written]
    if location.startswith("file://"):
        from urllib.parse import unquote

        location = unquote(location.removeprefix("file://").removeprefix("localhost"))
    if "://" not in location:
        location = os.path.normpath(os.path.join(root, os.path.expanduser(to_path(location))))
    return RemoteAddress(location, is_read_only, _ADDRESS in os.environ)
