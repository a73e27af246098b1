"""Puts a remote cache behind the local one, if the settings name one."""

from __future__ import annotations

from poolbuild.engine.cache.local import LocalCache
from poolbuild.engine.cache.protocol import Cache
from poolbuild.project.remote_address import RemoteAddress
from poolbuild.results import Observer


def with_remote(
    local: LocalCache, address: RemoteAddress | None, observer: Observer, *, dry_run: bool = False
) -> Cache:
    if address is None:
        return local
    from poolbuild.engine.cache.remote.shared_cache import SharedCache

    return SharedCache(local, address, observer, dry_run=dry_run)
