"""The artifacts that chat runtimes load: a decoder, with its tokenizer and its chat template."""

from __future__ import annotations

from poolbuild import file_roles
from poolbuild.compiler.contexts import writer_for
from poolbuild.compiler.drafts import draft_artifact
from poolbuild.compiler.samples.error_budget import settle
from poolbuild.compiler.shared_work import SharedWork
from poolbuild.errors import ModelError, UnsupportedError, listing
from poolbuild.ir.sizes import fixed
from poolbuild.jobs import ArtifactRequest, ReadOptions, Source
from poolbuild.passes.decoder.functions import DecoderParts
from poolbuild.readers.chat_files import read_chat
from poolbuild.targets import TARGETS
from poolbuild.writers.base import Draft


def draft_bundle(
    source: Source, read_options: ReadOptions, request: ArtifactRequest, shared: SharedWork
) -> Draft:
    target, plain = request.target, TARGETS[request.target].bundles
    if request.pool is not None:
        raise UnsupportedError(f"{target} holds only whole language models", f"choose {plain}")
    inputs, setting = shared.model(source, read_options).decoder, read_options.decoder
    if not (inputs and setting):
        raise ModelError(
            f"{target} is for a language model, and needs the setting decoder",
            'set decoder = { context = 2048, tokenizer = "PATH/tokenizer.json" }, '
            f"or choose {plain} for another kind of model",
        )
    if file_roles.TOKENIZER not in source.files:
        remedy = 'add tokenizer = "PATH/tokenizer.json" to the setting decoder'
        raise ModelError(f"{target} holds a tokenizer, and none is named", remedy)
    graph = shared.prepared(source, read_options, request.options).graph
    if others := [port.name for port in graph.inputs if port.name not in inputs.names]:
        cause = f"the runtime of {target} gives a model only tokens, and not {listing(others)}"
        raise UnsupportedError(cause, "choose the tflite target")
    parts = DecoderParts(shared.for_kernels(graph, inputs, target, request.options), inputs)
    chat = read_chat(source.files, fixed(parts.logits.node.shape[-1]))
    bundler = writer_for(target).bundler
    assert bundler
    program, pack = bundler(parts, setting, chat)
    statistics = shared.statistics(source, read_options, request)
    settled = settle(graph, shared.model(source, read_options), source, request, statistics)
    draft = pack(draft_artifact(program, target, settled.options, statistics=statistics))
    if chat.stop_tokens:
        return draft
    note = (
        f"no file beside {chat.label} names a stop token, so only a limit on its length ends a "
        "text: put generation_config.json there"
    )
    return draft._replace(warnings=[*draft.warnings, note])
