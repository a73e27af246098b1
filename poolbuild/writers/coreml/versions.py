"""Which iOS an artifact is for."""

from poolbuild.errors import ModelError
from poolbuild.jobs import ArtifactOptions

_SPECIFICATIONS = {13: 4, 14: 5, 15: 6, 16: 7, 17: 8, 18: 9, 26: 10}


NEWEST_IOS = max(_SPECIFICATIONS)


def specification_version(ios: int) -> int:
    return _SPECIFICATIONS[ios]


def wanted_ios(options: ArtifactOptions, otherwise: int) -> int:
    given = options.deployment_target
    return int(given.removeprefix("iOS")) if given else otherwise


def chosen_ios(needed: int, why: str, options: ArtifactOptions, target: str) -> int:
    """The deployment target, or else the oldest iOS that can run the artifact."""
    wanted = wanted_ios(options, needed)
    if wanted < needed:
        other = ", or choose the mlmodel target" if target == "mlpackage" and wanted < 15 else ""
        raise ModelError(
            f"deployment-target is iOS{wanted}, and {why} needs iOS{needed} in {target}",
            f'set deployment-target = "iOS{needed}"{other}',
        )
    return wanted
