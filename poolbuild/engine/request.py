"""What a user asked of one build."""

from typing import NamedTuple


class Request(NamedTuple):
    """The flags of a build."""

    # Names, globs or paths. Empty means every model.
    models: tuple[str, ...] = ()
    # Empty means each model's own.
    targets: tuple[str, ...] = ()
    force: bool = False
    dry_run: bool = False
    explain: bool = False
    pools_only: bool = False
    verify: bool = False
    # An .npz to verify with.
    inputs: str | None = None
    # Whether to verify on an accelerator too.
    gpu: bool = False
    # False leaves an edited artifact as it lies, so that verification judges what would ship.
    repair: bool = True
    # Which of how many, counting from 1.
    shard: tuple[int, int] | None = None
    # The address of a Dask scheduler to convert on.
    scheduler: str | None = None
