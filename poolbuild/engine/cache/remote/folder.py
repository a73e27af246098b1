"""A shared folder, such as a network mount."""

from __future__ import annotations

import errno
import os
from collections.abc import Generator
from contextlib import suppress

from poolbuild.engine.cache.remote.store import Body, Missing, RemoteFault
from poolbuild.engine.whole_files import unique_name

_CHUNK = 1 << 18


class FolderStore:
    """A remote cache that is a folder."""

    write_grace = 0.0

    def __init__(self, folder: str, *, must_exist: bool) -> None:
        self._folder, self._must_exist = folder, must_exist

    def read(self, name: str) -> Generator[bytes, None, None]:
        try:
            with open(f"{self._folder}/{name}", "rb", buffering=0) as file:
                while chunk := file.read(_CHUNK):
                    yield chunk
        except FileNotFoundError:
            if self._must_exist and not os.path.isdir(self._folder):
                raise RemoteFault("unreachable", "there is no such folder") from None
            raise Missing from None
        except OSError as error:
            raise _fault(error) from None

    def write(self, name: str, size: int, body: Body) -> None:
        path = f"{self._folder}/{name}"
        scratch = f"{path}.{unique_name()}.tmp"
        try:
            os.makedirs(os.path.dirname(path), exist_ok=True)
            with open(scratch, "xb") as file:
                file.writelines(body(_CHUNK))
            os.replace(scratch, path)
        except OSError as error:
            raise _fault(error) from None
        finally:
            with suppress(OSError):
                os.unlink(scratch)


def _fault(error: OSError) -> RemoteFault:
    is_refusal = error.errno in (errno.EACCES, errno.EPERM, errno.EROFS)
    return RemoteFault("refusing" if is_refusal else "failing", str(error.strerror))
