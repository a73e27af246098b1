"""Notes and checks for the settings that a target doesn't use.

They are no part of its key, so nothing about them may be stored with a cached artifact.
"""

from __future__ import annotations

from collections.abc import Iterator

from poolbuild import file_roles
from poolbuild.engine.inputs.snapshot import Snapshot
from poolbuild.jobs import Description
from poolbuild.project.model import Model
from poolbuild.targets import OPTIONAL_SETTINGS, TARGETS


def notes_on_unused_settings(model: Model, target: str, *, pools_only: bool) -> Iterator[str]:
    """A pool's own artifact takes no setting but the precision."""
    settings = model.settings.for_target(target)
    for key in () if pools_only else OPTIONAL_SETTINGS:
        if key in settings.shown and key not in TARGETS[target].holds:
            yield f"{target} has no place for the setting {key}, and is built without it"
    asked, given = settings.options.precision, TARGETS[target].precision(settings.options)
    if asked in TARGETS[target].precisions and asked != given:
        first = dict(TARGETS[target].first_ios)[asked]
        yield f"{target} is {given}, as {asked} needs a deployment-target of iOS{first} or later"
    elif asked and asked != given and given == "fp32":
        yield f"{target} stays fp32: poolbuild writes no {asked} weights for it"
    elif asked and asked != given:
        yield f"{target} has no {asked}, so it is {given}, the nearest that it has"
    for pattern, asked in () if pools_only else settings.options.layer_precision:
        if asked != (given := TARGETS[target].layer_precision(asked, settings.options)):
            yield f"this {target} can't have {pattern!r} in {asked}, and takes {given} for it"


def check_unused_settings(snapshot: Snapshot, description: Description) -> None:
    """Raises what the compiler would, so that a mistake shows whether or not it had to run."""
    labels = snapshot.files.get(file_roles.LABELS)
    options = snapshot.model.settings.options
    if not (labels or options.keep_fp32 or options.layer_precision):
        return
    from poolbuild.readers import setting_matches

    sections = description.sections
    names = {layer["name"] for layer in (*sections["layers"], *sections["pools"])}
    setting_matches.check_layer_patterns(options, names)
    if labels:
        file = labels.to_source_file()
        classes = {
            port["name"]: setting_matches.class_count(port["shape"], port["dtype"], "scale" in port)
            for port in sections["outputs"]
        }
        setting_matches.labelled_output(file, len(setting_matches.read_labels(file)), classes)
