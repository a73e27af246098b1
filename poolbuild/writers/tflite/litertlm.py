"""The litertlm target: a .tflite with its tokenizer and its settings, as LiteRT-LM loads them."""

from __future__ import annotations

import json
import struct
import zlib
from collections.abc import Callable, Iterable

from poolbuild.encoding import flatbuffer as fb
from poolbuild.encoding import litertlm_schema as schema
from poolbuild.encoding import wire
from poolbuild.encoding.chunks import Chunk, size_of
from poolbuild.errors import UnsupportedError
from poolbuild.ir.chat import Chat
from poolbuild.ir.program import DECODE, Program
from poolbuild.ir.sizes import fixed
from poolbuild.jobs import Decoder
from poolbuild.passes.decoder.functions import DecoderParts, decoder_program, prefill_name
from poolbuild.writers.base import Draft
from poolbuild.writers.tflite import WRITER as TFLITE_WRITER

# Without one, LiteRT-LM would put turns of its own into the text.
_PLAIN_TEMPLATE = "{% for message in messages %}{{ message['content'] }}{% endfor %}"
# LiteRT-LM gives a message's content as a list of parts, where the hub's templates take a string.
_AS_STRINGS = (
    "{% set plain = namespace(messages=[]) %}"
    "{% for message in messages %}"
    "{% if message['content'] is sequence and message['content'] is not string"
    " and not message['content'] | rejectattr('text', 'defined') | list %}"
    "{% set text = message['content'] | map(attribute='text') | join %}"
    "{% set plain.messages = plain.messages + [dict(message, content=text)] %}"
    "{% else %}{% set plain.messages = plain.messages + [message] %}{% endif %}"
    "{% endfor %}{% set messages = plain.messages %}"
)
_LONGEST_STORED_BLOCK = 0xFFFF


def _bundler(
    parts: DecoderParts, setting: Decoder, chat: Chat
) -> tuple[Program, Callable[[Draft], Draft]]:
    program = decoder_program(parts.prober.graph, parts.prober.inputs, setting.prefill)
    settings = _settings(chat, setting.context, fixed(parts.logits.node.shape[-1]))

    def pack(draft: Draft) -> Draft:
        sections: dict[int, list[Chunk]] = {
            schema.SETTINGS: [settings],
            schema.TOKENIZER: [_tokenizer(chat)],
            schema.MODEL: draft.files[""],
        }
        return draft._replace(files={"": _laid_out(sections)}, requires="LiteRT-LM 0.20")

    return _with_a_prefill(program), pack


def _with_a_prefill(program: Program) -> Program:
    """LiteRT-LM loads no model without one."""
    if len(program.functions) > 1:
        return program
    step, caches = program.functions[DECODE], {state.output for state in program.states}
    filling = step.with_ports(step.inputs, [x for x in step.outputs if x.name in caches])
    return program._replace(functions={DECODE: step, prefill_name(1): filling})


def _laid_out(sections: dict[int, list[Chunk]]) -> list[Chunk]:
    """The header fills the first block, and each section starts another."""
    body: list[Chunk] = []
    listed, end = [], schema.BLOCK
    for kind, chunks in sections.items():
        padding = -end % schema.BLOCK
        start, end = end + padding, end + padding + size_of(chunks)
        body += [bytes(padding), *chunks]
        items = [_pair("model_type", "tf_lite_prefill_decode")] if kind == schema.MODEL else []
        listed.append(
            schema.SectionObject(items=items, begin_offset=start, end_offset=end, data_type=kind)
        )
    header = fb.serialise(
        schema.LiteRTLMMetaData(
            system_metadata=schema.SystemMetadata(entries=[_pair("author", "poolbuild")]),
            section_metadata=schema.SectionMetadata(objects=listed),
        )
    )
    header_end = schema.PREAMBLE.size + size_of(header)
    preamble = schema.PREAMBLE.pack(schema.MAGIC, *schema.VERSION, header_end)
    return [preamble, *header, bytes(schema.BLOCK - header_end), *body]


def _pair(key: str, text: str) -> fb.Table:
    return schema.KeyValuePair(key=key, value=schema.StringValue(value=text))


def _tokenizer(chat: Chat) -> bytes:
    """A zlib stream that compresses nothing, as the builds of zlib differ in their bytes."""
    # LiteRT-LM would apply these two to every prompt.
    tokenizer = chat.tokenizer | {"truncation": None, "padding": None}
    data = json.dumps(tokenizer, ensure_ascii=False, separators=(",", ":")).encode()
    stream = [struct.pack("<Q", len(data)), b"\x78\x01"]
    for start in range(0, len(data), _LONGEST_STORED_BLOCK):
        block = data[start : start + _LONGEST_STORED_BLOCK]
        is_last = start + len(block) == len(data)
        stream += [struct.pack("<?HH", is_last, len(block), len(block) ^ 0xFFFF), block]
    return b"".join([*stream, struct.pack(">I", zlib.adler32(data))])


def _settings(chat: Chat, context: int, words: int) -> bytes:
    """The message LlmMetadata."""
    if len(chat.start_tokens) > 1:
        cause = "its post_processor starts a text with several tokens, and LiteRT-LM takes one"
        remedy = "put them into a chat_template.jinja beside it"
        raise UnsupportedError(cause, remedy, file=chat.label)
    temperature, top_k, top_p = chat.sampling or (1, 1, 1)
    sampler = (
        wire.integer(schema.SAMPLER_TYPE, schema.TOP_P_SAMPLER),
        wire.integer(schema.TOP_K, top_k),
        wire.real(schema.TOP_P, top_p),
        wire.real(schema.TEMPERATURE, temperature),
    )
    fields = (
        *_tokens(schema.START_TOKEN, chat.start_tokens),
        # It insists on one, so with none it gets an id that never comes.
        *_tokens(schema.STOP_TOKENS, chat.stop_tokens or [words]),
        wire.delimited(schema.SAMPLER, *sampler),
        wire.integer(schema.MOST_TOKENS, context),
        # Left to guess, it takes a model for Gemma by its tokens, and changes the template.
        wire.delimited(schema.MODEL_TYPE, wire.delimited(schema.GENERIC_MODEL)),
        wire.delimited(schema.TEMPLATE, _template(chat).encode()),
    )
    return b"".join(fields)


def _tokens(field: int, ids: Iterable[int]) -> list[bytes]:
    """Each is a TokenUnion, which holds a TokenIds with one id."""
    return [
        wire.delimited(field, wire.delimited(1, wire.delimited(1, wire.varint(x)))) for x in ids
    ]


def _template(chat: Chat) -> str:
    """LiteRT-LM has no place for the names of special tokens, so the template sets them."""
    template = chat.template or _PLAIN_TEMPLATE
    names = (
        f"{{% set {name} = {json.dumps(text, ensure_ascii=False)} %}}"
        for name, text in chat.named_tokens.items()
        if name in template
    )
    # Jinja would drop a newline that follows a statement.
    return "".join([*names, _AS_STRINGS, "{{ '' }}" * template.startswith("\n"), template])


WRITER = TFLITE_WRITER._replace(bundler=_bundler)
