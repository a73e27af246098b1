"""The files around the graph."""

from __future__ import annotations

import json
from collections.abc import Callable

import numpy as np

from poolbuild.encoding.chunks import Chunk
from poolbuild.ir.chat import Chat
from poolbuild.ir.program import Program
from poolbuild.ir.sizes import fixed
from poolbuild.jobs import Decoder, Json
from poolbuild.passes.decoder.functions import PLACES, TOKENS, DecoderParts
from poolbuild.writers.base import Draft
from poolbuild.writers.mnn.llm.network import BASE, DIGITS, EMBEDDINGS, POSITIONS, Network
from poolbuild.writers.mnn.llm.template import check_template
from poolbuild.writers.mnn.llm.tokenizer import tokenizer_file


def bundler(
    parts: DecoderParts, setting: Decoder, chat: Chat
) -> tuple[Program, Callable[[Draft], Draft]]:
    check_template(chat)
    tokenizer, network = tokenizer_file(chat), Network(parts)
    ids = max(fixed(parts.logits.node.shape[-1]), max(chat.pieces) + 1)
    model: Json = {
        "hidden_size": DIGITS,
        "layer_nums": len(parts.caches),
        "attention_mask": "float",
        "max_position_embeddings": setting.context,
    }
    if network.window:
        model |= {"attention_type": "mix", "sliding_window": network.window}
    if chat.template:
        names = dict(chat.named_tokens)
        eos = names.get("eos_token", "")
        model["jinja"] = {"chat_template": chat.template, "eos": eos, "context": names}

    def pack(draft: Draft) -> Draft:
        files: dict[str, list[Chunk]] = {
            "config.json": [_as_json(_settings(chat, setting.context, draft.precision))],
            "embeddings_bf16.bin": [_digits(ids)],
            "llm.mnn": draft.files[""],
            # The engine insists on this file, though llm.mnn holds the weights.
            "llm.mnn.weight": [b"\0"],
            "llm_config.json": [_as_json(model)],
            "tokenizer.txt": [tokenizer],
        }
        meanings = {EMBEDDINGS: TOKENS, POSITIONS: PLACES}
        inputs = {meanings.get(name, name): own for name, own in draft.inputs.items()}
        return draft._replace(files=files, inputs=inputs)

    return Program.of(network.for_the_engine(chat.stop_tokens)), pack


def _settings(chat: Chat, context: int, precision: str) -> Json:
    """Those that an app may change."""
    settings: Json = {
        "backend_type": "cpu",
        # By default the engine computes in fp16, and rounds the input of quantised weights.
        "precision": "high",
        "memory": "low" if precision in ("int4", "int8-dynamic") else "normal",
        "max_all_tokens": context,
        "sampler_type": "mixed" if chat.sampling else "greedy",
    }
    if chat.sampling:
        settings |= {"mixed_samplers": ["temperature", "topK", "topP"], **chat.sampling._asdict()}
    return settings


def _digits(count: int) -> bytes:
    digits = np.arange(count)[:, None] // BASE ** np.arange(DIGITS)[::-1] % BASE
    return (digits.astype(np.float32).view(np.uint32) >> 16).astype("<u2").tobytes()


def _as_json(settings: Json) -> bytes:
    return f"{json.dumps(settings, ensure_ascii=False, indent=2)}\n".encode()
