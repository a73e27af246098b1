"""S3, and the other object stores that fsspec knows."""

from __future__ import annotations

import os
import posixpath
from collections.abc import Generator, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from poolbuild.engine.cache.remote.store import Body, Missing, RemoteFault, causes, status_fault
from poolbuild.project.remote_address import RemoteAddress

# Reads start small, so that a slow store shows itself early, and double from there.
_FIRST_RANGE, _LARGEST_RANGE = 1 << 18, 1 << 24
# The smallest part that S3 takes.
_PART = 5 << 20
_PAST_THE_END = 416


class ObjectStore:
    """A remote cache in a bucket."""

    # A sound store can take this long to allocate space or to join the parts of an upload.
    write_grace = 12.0

    def __init__(self, address: RemoteAddress, timeout: float) -> None:
        self._is_s3 = address.scheme in ("s3", "s3a")
        try:
            from fsspec.core import url_to_fs

            options = _s3_options(timeout, timeout + self.write_grace) if self._is_s3 else {}
            self._system, self._root = url_to_fs(
                address.location, skip_instance_cache=True, **options
            )
        except (ImportError, ValueError):
            package = (
                "poolbuild's `s3` extra"
                if self._is_s3
                else f"fsspec and its {address.scheme} driver"
            )
            raise RemoteFault("unusable", f"install {package}") from None
        if self._is_s3:
            self._system.retries = 1
            with _as_faults():
                self._system.connect()

    def read(self, name: str) -> Generator[bytes, None, None]:
        start, length = 0, _FIRST_RANGE
        while True:
            block = self._read_range(posixpath.join(self._root, name), start, length)
            yield block
            if len(block) != length:
                return
            start, length = start + length, min(2 * length, _LARGEST_RANGE)

    def write(self, name: str, size: int, body: Body) -> None:
        path = posixpath.join(self._root, name)
        with _as_faults():
            if not self._is_s3:
                self._system.makedirs(posixpath.dirname(path), exist_ok=True)
            if size <= _PART:
                self._system.pipe_file(path, b"".join(body(_PART)))
                return
            file = self._system.open(path, "wb", block_size=_PART)
            try:
                for chunk in body(_PART):
                    file.write(chunk)
                file.close()
            except BaseException:
                # Or collecting it would commit the part that was written.
                with suppress(Exception):
                    file.closed = True
                    file.discard()
                raise

    def _read_range(self, path: str, start: int, length: int) -> bytes:
        with _as_faults():
            try:
                return bytes(self._system.cat_file(path, start=start, end=start + length))
            except OSError as error:
                status, code = _answer(error)
                if status == _PAST_THE_END:
                    return b""
                if isinstance(error, FileNotFoundError) and code != "NoSuchBucket":
                    raise Missing from None
                raise


def _s3_options(connect_timeout: float, read_timeout: float) -> dict[str, Any]:
    from botocore.session import Session
    from fsspec.config import conf

    # Left to itself, s3fs tries a dead server for half a minute.
    config = {
        "connect_timeout": connect_timeout,
        "read_timeout": read_timeout,
        "retries": {"total_max_attempts": 1},
    }
    client = conf.get("s3", {}).get("client_kwargs", {})
    # AWS's client knows only its own setting for this, which keeps the last word.
    certificates = os.environ.get("SSL_CERT_FILE", "")
    if os.path.isfile(certificates) and not Session().get_config_variable("ca_bundle"):
        client = {"verify": certificates, **client}
    return {"config_kwargs": config, "client_kwargs": client}


def _answer(error: BaseException) -> tuple[int | None, str | None]:
    """The HTTP status and the error code that S3 answered with."""
    for each in causes(error):
        response: Any = getattr(each, "response", None)
        if isinstance(response, dict):
            status = response.get("ResponseMetadata", {}).get("HTTPStatusCode")
            return status, response.get("Error", {}).get("Code")
    return None, None


@contextmanager
def _as_faults() -> Iterator[None]:
    try:
        yield
    except (Missing, RemoteFault):
        raise
    except Exception as error:
        raise _fault(error) from None


def _fault(error: Exception) -> RemoteFault:
    """Each driver has errors of its own, so they are told apart by their names."""
    status, code = _answer(error)
    names = " ".join(type(each).__name__ for each in causes(error))
    if code == "NoSuchBucket":
        return RemoteFault("unusable", "there is no such bucket")
    if status and "Token" in (code or ""):
        # S3 answers an expired token with 400.
        return RemoteFault("refusing", f"HTTP {status}")
    if status:
        return status_fault(status)
    if "CertVerification" in names:
        return RemoteFault.untrusted()
    if "Credential" in names or "Permission" in names:
        return RemoteFault("refusing", "credentials are missing or wrong")
    if any(name in names for name in ("EndpointConnection", "ConnectTimeout", "ConnectionRefused")):
        return RemoteFault("unreachable", "no connection")
    if "Timeout" in names:
        return RemoteFault("slow", "it stopped answering")
    return RemoteFault("failing", type(error).__name__)
