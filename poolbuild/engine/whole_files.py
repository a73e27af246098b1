"""File operations that leave a whole result or none, wherever the process is killed."""

from __future__ import annotations

import errno
import fcntl
import os
import stat
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

_FICLONE = 0x40049409


def unique_name() -> str:
    return os.urandom(8).hex()


def is_plain_relative(path: str) -> bool:
    """Whether a stored path stays inside the folder that it is joined to."""
    return "\0" not in path and not {"", ".", ".."} & set(path.split("/"))


def write_whole(path: str, data: bytes, scratch_folder: str | None = None) -> None:
    """The scratch folder must be on the same file system. By default it is the file's own."""
    scratch = os.path.join(scratch_folder or os.path.dirname(path), f".{unique_name()}.tmp")
    try:
        with open(scratch, "xb") as file:
            file.write(data)
        os.replace(scratch, path)
    except OSError as error:
        remove(scratch)
        raise OSError(error.errno, error.strerror, path) from None


def copy_file(source: str, destination: str) -> None:
    """Clones where the file system can. Never a hard link: an edit to one would reach the other."""
    if sys.platform == "linux":
        with open(source, "rb") as reader, open(destination, "wb") as writer, suppress(OSError):
            try:
                fcntl.ioctl(writer, _FICLONE, reader.fileno())
            except OSError:
                while os.sendfile(writer.fileno(), reader.fileno(), None, 1 << 30):
                    pass
            return
    import shutil

    shutil.copyfile(source, destination)


def remove(path: str) -> None:
    """Remove a file, link or folder, if it is there. Links aren't followed."""
    with suppress(FileNotFoundError, NotADirectoryError):
        if stat.S_ISDIR(os.lstat(path).st_mode):
            for name in os.listdir(path):
                remove(f"{path}/{name}")
            os.rmdir(path)
        else:
            os.unlink(path)


def put_in_place(staged: str, destination: str) -> None:
    """Move a file or folder over whatever is there, in one step where the system allows."""
    try:
        os.replace(staged, destination)
    except OSError as error:
        if error.errno not in (errno.ENOTEMPTY, errno.EEXIST, errno.EISDIR, errno.ENOTDIR):
            raise
        if not _exchange(staged, destination):
            os.rename(destination, f"{staged}.old")
            try:
                os.rename(staged, destination)
            except OSError:
                os.rename(f"{staged}.old", destination)
                raise
            staged = f"{staged}.old"
        remove(staged)


def _exchange(first: str, second: str) -> bool:
    import ctypes

    libc, one, other = ctypes.CDLL(None), os.fsencode(first), os.fsencode(second)
    # RENAME_EXCHANGE on Linux and RENAME_SWAP on macOS have the same value.
    swap, current_folder = 2, -100
    if hasattr(libc, "renameat2"):
        return bool(libc.renameat2(current_folder, one, current_folder, other, swap) == 0)
    return hasattr(libc, "renamex_np") and libc.renamex_np(one, other, swap) == 0


@contextmanager
def locked(path: str, on_wait: Callable[[], None] = lambda: None) -> Iterator[None]:
    """Hold a lock that ends with the process. The holder may delete the file and its folder."""
    while True:
        os.makedirs(os.path.dirname(path), exist_ok=True)
        try:
            descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
        except FileNotFoundError:
            if os.path.islink(path):
                raise
            continue
        try:
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                on_wait()
                fcntl.flock(descriptor, fcntl.LOCK_EX)
            if _is_at(descriptor, path):
                yield
                return
        finally:
            os.close(descriptor)


def _is_at(descriptor: int, path: str) -> bool:
    try:
        return os.path.samestat(os.fstat(descriptor), os.stat(path))
    except FileNotFoundError:
        return False
