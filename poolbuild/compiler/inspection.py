"""What a source holds and what each target lacks for it, without weights and without writing."""

from __future__ import annotations

from poolbuild.compiler.drafts import draft_artifact
from poolbuild.compiler.manifest.contents import contents_of
from poolbuild.compiler.manifest.description import describe
from poolbuild.compiler.manifest.single_pool import POOL_LAYER, pool_graph, pool_options
from poolbuild.compiler.obstacles import all_lacks, lacks_in_what_was_read
from poolbuild.compiler.parsed_source import without_means_of_norms
from poolbuild.compiler.shared_work import SharedWork, prepared_of
from poolbuild.encoding.chunks import size_of
from poolbuild.errors import ModelError
from poolbuild.ir.program import Program
from poolbuild.jobs import ArtifactOptions, Inspection, InspectJob, Json
from poolbuild.passes.lower.refusals import TargetLacksError
from poolbuild.readers.dispatch import hidden_layers, read_despite_faults
from poolbuild.readers.parsed_model import PoolRecord
from poolbuild.readers.unread_layers import lines_of
from poolbuild.targets import GENERAL_TARGETS


def inspect_source(job: InspectJob) -> Inspection:
    source, read_options, options, targets = job
    targets = targets or GENERAL_TARGETS
    model, fault = read_despite_faults(source, read_options)
    model = without_means_of_norms(model)
    description, obstacles = describe(model), list(model.unsupported)
    notes = list(description.warnings)
    if fault:
        notes.append(f"it can't be built, and only some of it is shown: {fault}")
        if not any(fault.cause in line for line in obstacles):
            obstacles.insert(0, str(ModelError(fault.cause, layer=fault.layer)))
    elif model.missing_weights:
        notes.append(f"it can't be built yet: {model.missing_weights.cause}")
    if obstacles:
        obstacles += lines_of(hidden_layers(source, read_options, model.unread))
    prepared = None if obstacles else prepared_of(model, source, options)
    shared = SharedWork()
    lacks, forecasts = dict.fromkeys(targets, tuple(obstacles)), {}
    for target in targets:
        if prepared is None:
            more = lacks_in_what_was_read(model, source, target, options)
            lacks[target] += tuple(more.lacks if more else ())
            continue
        try:
            program = shared.program_of(prepared, model, read_options, target, options)
            forecasts[target] = _forecast(program, target, options)
        except TargetLacksError as error:
            lacks[target] = tuple(all_lacks(error, prepared.graph, model, source, options).lacks)
        except ModelError as error:
            lacks[target] = (error.cause,)
    lowerings = {
        target: tuple(_lowering(pool, target, options) for pool in model.pools)
        for target in targets
    }
    return Inspection(description._replace(warnings=tuple(notes)), lowerings, lacks, forecasts)


def _lowering(pool: PoolRecord, target: str, options: ArtifactOptions) -> tuple[str, ...]:
    try:
        draft = draft_artifact(Program.of(pool_graph(pool)), target, pool_options(options))
    except ModelError:
        return ()
    return tuple(draft.emitted.get(POOL_LAYER, ()))


def _forecast(program: Program, target: str, options: ArtifactOptions) -> Json:
    """Made without samples, which can change what stays in fp32 and what int8-full rounds."""
    draft = draft_artifact(program, target, options)
    contents = contents_of(draft, target)
    # A format that a library writes has no size until it is saved.
    size = sum(map(size_of, draft.files.values())) or sum(contents["weights"]["by_type"].values())
    return {"precision": draft.precision, "bytes": size, **contents}
