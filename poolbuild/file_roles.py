"""What each of a model's files is for. The engine's keys and the compiler's reuse both go by this.

A role is a kind, as "graph", or a kind and a name, as "mean:image". Ledgers store them.
"""

from collections.abc import Mapping
from typing import TypeVar

File = TypeVar("File")

GRAPH = "graph"
WEIGHTS = "weights"
LABELS = "labels"
# Copied beside the artifacts. No key holds them, and the compiler never sees them.
ASSETS = "assets"
# Named by their location in an ONNX graph.
EXTERNAL = "external"
# Named by their input.
MEAN = "mean"
# Named by their label.
SAMPLE = "sample"
# A decoder's tokenizer.json. The files beside it are of this kind too, named as the hub names them.
TOKENIZER = "tokenizer"
TOKENIZER_CONFIGS = (
    "tokenizer_config.json",
    "special_tokens_map.json",
    "generation_config.json",
    "config.json",
    "chat_template.json",
)
CHAT_TEMPLATE = "chat_template.jinja"

# The kinds that decide which graph a reader gives.
READ = (GRAPH, WEIGHTS, EXTERNAL)
# Those that decide the graph that every target starts from.
PREPARED = (*READ, LABELS, MEAN)
# Those that an artifact may hold as they are, so that links to them are checked.
COPIED = (EXTERNAL, LABELS, TOKENIZER)
# Those that decide the ranges of a calibration.
CALIBRATED = (*READ, MEAN, SAMPLE)

_FOR = "for."


def named(kind: str, name: str) -> str:
    return f"{kind}:{name}"


def for_target(target: str, role: str) -> str:
    """The role of a file in the settings of one target, when listed with the model's own."""
    return f"{_FOR}{target}:{role}"


def target_of(role: str) -> str | None:
    return role.partition(":")[0].removeprefix(_FOR) if role.startswith(_FOR) else None


def kind_of(role: str) -> str:
    return role.split(":", 2)[1 if role.startswith(_FOR) else 0]


def of_kinds(files: Mapping[str, File], *kinds: str) -> dict[str, File]:
    return {role: file for role, file in files.items() if kind_of(role) in kinds}
