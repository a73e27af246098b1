"""The entry point of the standalone front end."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence


def main(argv: Sequence[str] | None = None) -> int:
    # Nothing is imported before this, so that Ctrl-C during start-up shows no traceback.
    try:
        import gc

        # Importing leaves no garbage, so looking for some only costs time.
        gc.disable()
        try:
            from poolbuild.command_line import run_command_line
        finally:
            gc.enable()

        return run_command_line(argv)
    except KeyboardInterrupt:
        return 130
