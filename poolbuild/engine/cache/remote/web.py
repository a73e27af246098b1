"""An HTTP server that answers GET and PUT."""

from __future__ import annotations

import ssl
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from urllib.parse import unquote, urljoin
from urllib.request import getproxies, proxy_bypass

import urllib3
from urllib3 import exceptions
from urllib3.util import Url, parse_url

from poolbuild import __version__
from poolbuild.engine.cache.remote.credentials import authorization, basic, origin
from poolbuild.engine.cache.remote.store import Body, Missing, RemoteFault, causes, status_fault
from poolbuild.project.remote_address import RemoteAddress

_CHUNK = 1 << 16
_CONNECTIONS = 32
_MOST_REDIRECTS = 5
_OPENING_BYTES = 256
_TO_A_PAGE = "it redirects to a page, such as a login"
# After a 303, a PUT would turn into a GET and seem to succeed.
_REDIRECTS = {"GET": (301, 302, 303, 307, 308), "PUT": (301, 302, 307, 308)}


class WebStore:
    """A remote cache on an HTTP server."""

    write_grace = 0.0

    def __init__(self, address: RemoteAddress, timeout: float) -> None:
        with _as_faults():
            given = parse_url(address.location)
        self._base, self._timeout = given._replace(auth=None, fragment=None), timeout
        self._authorization = authorization(address)
        self._pools: dict[str | None, urllib3.PoolManager] = {}

    def read(self, name: str) -> Generator[bytes, None, None]:
        with self._response("GET", name) as (response, is_redirected):
            if response.status in (404, 410):
                response.read(_CHUNK)
                raise Missing
            if response.status != 200:
                raise status_fault(response.status)
            if is_redirected and _is_page(response):
                raise RemoteFault("refusing", _TO_A_PAGE)
            yield from response.stream(_CHUNK)

    def write(self, name: str, size: int, body: Body) -> None:
        opening = bytearray()

        def noting_opening(length: int) -> Iterator[bytes]:
            for chunk in body(length):
                opening[:] = opening or chunk[:_OPENING_BYTES]
                yield chunk

        with self._response("PUT", name, size, noting_opening) as (response, is_redirected):
            # A page refuses a PUT with 404 or 405, and 303 is how a form asks for a login.
            if response.status in ((303, 404, 405) if is_redirected else (303,)):
                raise RemoteFault("refusing", _TO_A_PAGE)
            if not 200 <= response.status < 300:
                raise status_fault(response.status)
            is_doubtful = is_redirected or (response.status == 200 and _is_page(response))
            response.read(_CHUNK)
        # A login page answers 200 to anything. Only reading back shows that the file arrived.
        if is_doubtful and not self._begins_with(name, bytes(opening)):
            raise RemoteFault("refusing", "it kept nothing, and may have asked for a login")

    def _begins_with(self, name: str, opening: bytes) -> bool:
        with self._response("GET", name) as (response, _):
            return response.status == 200 and response.read(len(opening)) == opening

    @contextmanager
    def _response(
        self, method: str, name: str, size: int = 0, body: Body | None = None
    ) -> Iterator[tuple[urllib3.BaseHTTPResponse, bool]]:
        """The last response, and whether a redirect led to it."""
        url = self._base._replace(path=f"{(self._base.path or '').rstrip('/')}/{name}")
        with _as_faults():
            for redirects in range(_MOST_REDIRECTS + 1):
                response = self._send(method, url, size, body)
                try:
                    location = response.headers.get("Location")
                    if not (location and response.status in _REDIRECTS[method]):
                        yield response, redirects > 0
                        return
                finally:
                    # A connection that was read to the end is back in the pool by now.
                    response.close()
                    response.release_conn()
                url = parse_url(urljoin(url.url, location))
                if url.scheme not in ("https", self._base.scheme):
                    raise RemoteFault("unusable", "it redirects to a less secure address")
        raise RemoteFault("unusable", "it redirects in a loop")

    def _send(
        self, method: str, url: Url, size: int, body: Body | None
    ) -> urllib3.BaseHTTPResponse:
        headers = {"User-Agent": f"poolbuild/{__version__}"}
        if self._authorization and origin(url) == origin(self._base):
            headers["Authorization"] = self._authorization
        if body:
            headers |= {"Content-Length": str(size), "Content-Type": "application/octet-stream"}
        return self._pool(url).urlopen(
            method,
            url.url,
            body=body(_CHUNK) if body else None,
            headers=headers,
            redirect=False,
            retries=False,
            timeout=self._timeout,
            preload_content=False,
        )

    def _pool(self, url: Url) -> urllib3.PoolManager:
        proxy = getproxies().get(url.scheme or "")
        if proxy and proxy_bypass(url.netloc or ""):
            proxy = None
        if proxy not in self._pools:
            self._pools[proxy] = (
                _through(proxy) if proxy else urllib3.PoolManager(maxsize=_CONNECTIONS)
            )
        return self._pools[proxy]


def _is_page(response: urllib3.BaseHTTPResponse) -> bool:
    return response.headers.get("Content-Type", "").startswith("text/html")


def _through(proxy: str) -> urllib3.ProxyManager:
    url = parse_url(proxy if "://" in proxy else f"http://{proxy}")
    headers = {"Proxy-Authorization": basic(unquote(url.auth))} if url.auth else {}
    return urllib3.ProxyManager(
        url._replace(auth=None).url, proxy_headers=headers, maxsize=_CONNECTIONS
    )


@contextmanager
def _as_faults() -> Iterator[None]:
    try:
        yield
    except exceptions.LocationValueError:
        raise RemoteFault("unusable", "its URL is malformed") from None
    except exceptions.NameResolutionError:
        raise RemoteFault("unreachable", "its host name is unknown") from None
    except exceptions.ProxyError:
        raise RemoteFault("unreachable", "the proxy failed") from None
    except exceptions.ConnectTimeoutError as error:
        reasons = (each.strerror for each in causes(error) if isinstance(each, OSError))
        raise RemoteFault("unreachable", next(reasons, None) or "no answer") from None
    except (exceptions.HTTPError, OSError) as error:
        if any(isinstance(each, TimeoutError) for each in causes(error)):
            raise RemoteFault("slow", "it stopped answering") from None
        if any(isinstance(each, ssl.SSLCertVerificationError) for each in causes(error)):
            raise RemoteFault.untrusted() from None
        raise RemoteFault("failing", "the connection broke") from None
