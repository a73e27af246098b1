"""Incremental, reproducible builds of neural-network models.

The names in `__all__` are the public API. Each is imported on first use, so that a command pays
only for what it needs.
"""

__version__ = "0.1.0"
__all__ = [
    "Artifact",
    "BuildResult",
    "Difference",
    "ModelError",
    "ModelResult",
    "Observer",
    "PoolbuildError",
    "UsageError",
    "Verification",
    "build_models",
    "check_models",
    "clean_models",
    "convert_model",
    "diff_models",
    "init_project",
    "inspect_model",
    "report_models",
    "verify_models",
    "watch_models",
]

TYPE_CHECKING = False
if TYPE_CHECKING:
    from poolbuild.api import (
        build_models,
        check_models,
        clean_models,
        convert_model,
        diff_models,
        init_project,
        inspect_model,
        report_models,
        verify_models,
        watch_models,
    )
    from poolbuild.errors import ModelError, PoolbuildError, UsageError
    from poolbuild.results import (
        Artifact,
        BuildResult,
        Difference,
        ModelResult,
        Observer,
        Verification,
    )


def __getattr__(name: str) -> object:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from importlib import import_module

    module = "errors" if name.endswith("Error") else "results" if name[0].isupper() else "api"
    return getattr(import_module(f"poolbuild.{module}"), name)
