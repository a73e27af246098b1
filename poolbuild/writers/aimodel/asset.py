"""Saving the three files of an .aimodel."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from poolbuild.encoding import coreai
from poolbuild.encoding.chunks import Chunk, buffers, size_of
from poolbuild.encoding.mapping import release_mapped_pages
from poolbuild.ir.graph import Graph
from poolbuild.ir.tensors import Array
from poolbuild.jobs import ArtifactOptions, Digest, Json, SavedFile

_PROGRAM = "main.mlirb"


def metadata_of(graph: Graph, options: ArtifactOptions) -> Json:
    """Core AI has fields for the author, the licence and a description. The rest is our own."""
    metadata: Json = dict(options.metadata)
    own: Json = {"version": metadata.pop("version")} if "version" in metadata else {}
    if labels := next((port.labels for port in graph.outputs if port.labels), None):
        own["labels"] = list(labels)
    return metadata | ({"creatorDefinedMetadata": own} if own else {})


def save_asset(
    text: str, weights: Mapping[str, Chunk], metadata: Json, folder: Path
) -> tuple[SavedFile, ...]:
    coreai.require_installed()
    folder.mkdir(parents=True)
    converted = {name: _joined(chunk) for name, chunk in weights.items()}
    # Apple's library takes all the weights at once, so the source makes room for it.
    release_mapped_pages()
    coreai.save_bytecode(text, converted, folder / _PROGRAM)
    with open(folder / _PROGRAM, "rb") as file:
        digest = hashlib.file_digest(file, "sha256")
        saved = [SavedFile(_PROGRAM, Digest(digest.hexdigest()), file.tell())]
    metadata = {"assetVersion": "2.0", "producer": coreai.producer(), **metadata}
    small = {"main.hash": digest.digest(), "metadata.json": json.dumps(metadata, indent=2).encode()}
    for name, data in small.items():
        (folder / name).write_bytes(data)
        saved.append(SavedFile(name, Digest(hashlib.sha256(data).hexdigest()), len(data)))
    return tuple(sorted(saved))


def _joined(chunk: Chunk) -> Array:
    joined, at = np.empty(size_of([chunk]), np.uint8), 0
    for buffer in buffers([chunk]):
        joined[at : at + len(buffer)] = buffer
        at += len(buffer)
    return joined
