"""What a writer provides."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from types import MappingProxyType
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

from poolbuild.encoding.chunks import Chunk
from poolbuild.ir.graph import Graph
from poolbuild.ir.grids import Grid, Levels
from poolbuild.ir.nodes import Layer, Node
from poolbuild.ir.program import MAIN, Program
from poolbuild.ir.sizes import Shape
from poolbuild.jobs import ArtifactOptions, SavedFile
from poolbuild.passes.base import OwnPass
from poolbuild.passes.lower.capabilities import Capabilities
from poolbuild.passes.lower.faults import Fault
from poolbuild.passes.precision import Precision
from poolbuild.writers.names import PortNames

if TYPE_CHECKING:
    from poolbuild.ir.chat import Chat
    from poolbuild.jobs import Decoder
    from poolbuild.passes.decoder.functions import DecoderParts


class Rounding(NamedTuple):
    """What poolbuild quantised that the source had in floats, by the source's names."""

    # For each layer, the bits of its weights or its table.
    bits: Mapping[str, int] = MappingProxyType({})
    # The layers that quantise their input as the model runs.
    dynamic: frozenset[str] = frozenset()
    # For each tensor, its grid.
    grids: Mapping[str, Grid] = MappingProxyType({})


class MeasuredError(NamedTuple):
    """How far the build found the outputs to be off on the samples, and how far they may be."""

    measured: float
    budget: float


class OffAccelerator(NamedTuple):
    """One of an artifact's ops that an accelerator is expected to leave."""

    layer: Layer
    op: str
    cause: str
    # False if it only shares the fate of other ops.
    is_own: bool = True


class OwnState(NamedTuple):
    """A state that the format itself keeps between calls."""

    input: str
    dtype: str
    shape: Shape


class Draft(NamedTuple):
    """An artifact that is laid out but not yet written. Its weights have not been copied."""

    # By path within the artifact, or by "" if the artifact is one file.
    files: dict[str, list[Chunk]]
    # Source names to the artifact's own.
    inputs: dict[str, str]
    outputs: dict[str, str]
    # The target's ops that each layer became, in the first function.
    emitted: dict[Layer, list[str]]
    # The artifact's name for each node, which verification uses to find where values diverge.
    tensors: dict[Node, str]
    warnings: list[str]
    # How many ops of each kind the file has, by the format's names. Constants aren't ops.
    ops: Mapping[str, int]
    # The oldest system or runtime that loads it.
    requires: str
    off_accelerator: Sequence[OffAccelerator]
    # The program's names for its ports, to the artifact's own.
    names: PortNames
    # What the artifact calls the function `MAIN`.
    main: str = MAIN
    # By the program's name for a state's input: those that the format keeps, and why not others.
    own_states: Mapping[str, OwnState] = MappingProxyType({})
    why_ports: Mapping[str, str] = MappingProxyType({})
    # The program that was written.
    lowered: Lowered | None = None
    # By the artifact's name for a port whose layout changed: the transpose back to the source's.
    port_axes: Mapping[str, tuple[int, ...]] = MappingProxyType({})
    # What it was built as. For a quantised source, that is the precision that describes it best.
    precision: str = "fp32"
    rounding: Rounding = Rounding()
    error: MeasuredError | None = None
    # In place of `files`, for a format that a library writes: it saves the artifact at a path.
    save: Callable[[Path], tuple[SavedFile, ...]] | None = None


class Lowered(NamedTuple):
    """A program that holds only the target's own ops, and how precisely to write each of them."""

    program: Program
    precision: Precision


class IntegerKernels(NamedTuple):
    """For a format that says which ops run on integers. Others only mark what is rounded."""

    # See `passes.quantize.kernels.Kernels`.
    result_grid: Callable[[Node, Grid | None], Grid | None]
    # Whether it has an average pool on integers, which keeps its input's grid.
    has_average_pool: bool = False
    # A pass that brings quantised weights into the forms that its kernels take.
    with_weights: Callable[[Graph], Graph] = lambda graph: graph
    # Whether the kernels can stand in a graph with branches or loops.
    allow_control_flow: bool = True
    # The type in which the kernels should hold this graph's levels.
    levels_for: Callable[[Graph], Levels] = lambda graph: "int8"


# Gives the program that a chat runtime calls, and what turns its draft into the whole bundle.
Bundler: TypeAlias = (
    "Callable[[DecoderParts, Decoder, Chat], tuple[Program, Callable[[Draft], Draft]]]"
)


class Writer(NamedTuple):
    """One target. The options are its `used_options`."""

    # What its format can say. Its faults then narrow that.
    capabilities: Callable[[ArtifactOptions], Capabilities]
    write: Callable[[Lowered, ArtifactOptions], Draft]
    # Its own passes, by the names under which `compiler/pipeline.py` gives each its place.
    passes: Mapping[str, OwnPass] = MappingProxyType({})
    faults: Sequence[Fault] = ()
    integer_kernels: IntegerKernels | None = None
    bundler: Bundler | None = None
