"""The parts of the schema of TFLite Model Metadata that we write or read."""

from poolbuild.encoding.flatbuffer import BYTE, FLOAT, STRING, UNUSED, TableType, Union, Vector

METADATA_NAME = "TFLITE_METADATA"
TENSOR_AXIS_LABELS = 2
# There is no BGR. As "unknown" it is refused by readers, which would otherwise feed it RGB.
COLOR_SPACES = {"BGR": 0, "RGB": 1, "GRAY": 2}

AssociatedFile = TableType("AssociatedFile", name=STRING, description=UNUSED, type=BYTE)
Properties = Union()
FeatureProperties = Properties.member("FeatureProperties", 1)
ImageProperties = Properties.member("ImageProperties", 2, color_space=BYTE)
Content = TableType("Content", content_properties=Properties)
Options = Union()
Normalization = Options.member("NormalizationOptions", 1, mean=Vector(FLOAT), std=Vector(FLOAT))
ProcessUnit = TableType("ProcessUnit", options=Options)
Stats = TableType("Stats", max=Vector(FLOAT), min=Vector(FLOAT))
TensorMetadata = TableType(
    "TensorMetadata",
    name=STRING,
    description=STRING,
    dimension_names=UNUSED,
    content=Content,
    process_units=Vector(ProcessUnit),
    stats=Stats,
    associated_files=Vector(AssociatedFile),
)
SubGraphMetadata = TableType(
    "SubGraphMetadata",
    name=UNUSED,
    description=UNUSED,
    input_tensor_metadata=Vector(TensorMetadata),
    output_tensor_metadata=Vector(TensorMetadata),
)
ModelMetadata = TableType(
    "ModelMetadata",
    name=UNUSED,
    description=STRING,
    version=STRING,
    subgraph_metadata=Vector(SubGraphMetadata),
    author=STRING,
    license=STRING,
    associated_files=UNUSED,
    min_parser_version=STRING,
)
