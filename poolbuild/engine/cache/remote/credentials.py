"""Whether an HTTP server gets the credentials in the environment.

Settings come with a clone, so only the environment can say which server the credentials are for.
"""

from __future__ import annotations

import os
from base64 import b64encode
from ipaddress import ip_address
from urllib.parse import unquote

# The parser that makes the connection. Another could see another host in the same URL.
from urllib3.util import Url, parse_url

from poolbuild.engine.cache.remote.store import RemoteFault
from poolbuild.errors import UsageError
from poolbuild.project.remote_address import RemoteAddress

_TOKEN, _USER, _PASSWORD = (f"POOLBUILD_REMOTE_{name}" for name in ("TOKEN", "USER", "PASSWORD"))
_HOST = "POOLBUILD_REMOTE_HOST"
_PORTS = {"http": 80, "https": 443}


def authorization(address: RemoteAddress) -> str | None:
    """The header for this server, and for no other that it redirects to."""
    if not is_withheld_from(address):
        if token := os.environ.get(_TOKEN, "").strip():
            if not (token.isascii() and token.isprintable()):
                raise RemoteFault("unusable", f"{_TOKEN} is not one line of ASCII")
            return f"Bearer {token}"
        if user := os.environ.get(_USER):
            return basic(f"{user}:{os.environ.get(_PASSWORD, '')}")
    in_url = parse_url(address.location).auth
    return basic(unquote(in_url)) if in_url else None


def basic(user_and_password: str) -> str:
    return f"Basic {b64encode(os.fsencode(user_and_password)).decode()}"


def origin(url: Url) -> tuple[str | None, str | None, int | None]:
    return url.scheme, url.host, url.port or _PORTS.get(url.scheme or "")


def is_withheld_from(address: RemoteAddress) -> bool:
    """Whether there are credentials, and they are not for this server."""
    has_credentials = os.environ.get(_TOKEN, "").strip() or os.environ.get(_USER)
    if address.is_from_environment or not has_credentials:
        return False
    url = _parsed(address.location)
    return url is not None and not any(_covers(named, url) for named in _named_hosts())


def how_to_send_them(address: RemoteAddress) -> str:
    url = parse_url(address.location)
    name = url.netloc if _is_private(url) else f"{url.scheme}://{url.netloc}"
    return f"if your credentials are for that server, set {_HOST}={name}"


def _parsed(text: str) -> Url | None:
    try:
        url = parse_url(text)
    except ValueError:
        return None
    return url if url.host else None


def _named_hosts() -> list[Url]:
    hosts = []
    for entry in os.environ.get(_HOST, "").replace(",", " ").split():
        url = _parsed(entry if "://" in entry else f"//{entry}")
        if not url or url.auth or url.request_uri != "/" or url.scheme not in (None, *_PORTS):
            # The value isn't shown, as it may hold a password.
            raise UsageError(
                f"{_HOST} must hold only hosts, with no path or user",
                "write it as cache.example.com, cache.example.com:8443 or http://cache.lan",
            )
        hosts.append(url._replace(host=(url.host or "").lower()))
    return hosts


def _covers(named: Url, url: Url) -> bool:
    if named.scheme:
        return origin(named) == origin(url)
    _, host, port = origin(url)
    return named.host == host and named.port in (None, port) and _is_private(url)


def _is_private(url: Url) -> bool:
    """Whether nobody on the network can read what is sent there."""
    if url.scheme == "https" or url.host == "localhost":
        return True
    try:
        return ip_address((url.host or "").strip("[]")).is_loopback
    except ValueError:
        return False
