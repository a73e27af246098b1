"""The parts of LiteRT-LM's schemas that we write."""

import struct

from poolbuild.encoding.flatbuffer import LONG, STRING, UBYTE, TableType, Union, Vector

# A file starts with the magic, the version, and where the header that follows them ends.
PREAMBLE = struct.Struct("<8s3I4xQ")
MAGIC, VERSION = b"LITERTLM", (1, 5, 0)
# Sections are mapped one by one, so each starts on the largest page that a device has.
BLOCK = 1 << 14

# The header, from schema/core/litertlm_header_schema.fbs.
MODEL, SETTINGS, TOKENIZER = 3, 5, 6
VData = Union()
StringValue = VData.member("StringValue", 9, value=STRING)
KeyValuePair = TableType("KeyValuePair", key=STRING, value=VData)
SystemMetadata = TableType("SystemMetadata", entries=Vector(KeyValuePair))
SectionObject = TableType(
    "SectionObject", items=Vector(KeyValuePair), begin_offset=LONG, end_offset=LONG, data_type=UBYTE
)
SectionMetadata = TableType("SectionMetadata", objects=Vector(SectionObject))
LiteRTLMMetaData = TableType(
    "LiteRTLMMetaData", system_metadata=SystemMetadata, section_metadata=SectionMetadata
)

# The fields of LlmMetadata, of its LlmModelType and of its SamplerParameters, from runtime/proto/.
START_TOKEN, STOP_TOKENS, SAMPLER, MOST_TOKENS, MODEL_TYPE, TEMPLATE = 1, 2, 4, 5, 6, 7
GENERIC_MODEL = 1
SAMPLER_TYPE, TOP_K, TOP_P, TEMPERATURE = 1, 2, 3, 4
TOP_P_SAMPLER = 2
