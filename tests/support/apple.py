"""coremltools as a judge of our Core ML files. Nothing here runs Apple's runtime."""

import logging
import warnings

logging.getLogger("coremltools").setLevel(logging.ERROR)

import coremltools as ct  # noqa: E402
from coremltools.converters.mil.backend.mil.load import MILProtoExporter  # noqa: E402
from coremltools.converters.mil.frontend.milproto.load import load  # noqa: E402
from coremltools.converters.mil.mil.ops.defs.iOS15.reduction import ReductionAxes  # noqa: E402

# Where the loader can work out a reduction's value, it calls numpy in a way that now fails.
ReductionAxes.value_inference = lambda self: None


def spec_of(path):
    return ct.utils.load_spec(str(path))


def block_of(spec):
    function = spec.mlProgram.functions["main"]
    return function.block_specializations[function.opset]


def op_types(spec):
    if spec.HasField("mlProgram"):
        return [op.type for op in block_of(spec).operations if op.type != "const"]
    return [layer.WhichOneof("layer") for layer in getattr(spec, spec.WhichOneof("Type")).layers]


def _difference(ours, theirs):
    return "\n".join(" ".join(str(op).split()) for op in (ours, "Apple writes:", theirs))


def _drop_stand_ins(block):
    """Apple's loader makes a constant for each nested block, and leaves it there unused."""
    for op in list(block.operations):
        for inner in op.blocks:
            _drop_stand_ins(inner)
        if op.op_type == "const" and op.name.startswith("const_") and not op.outputs[0].child_ops:
            block.remove_ops([op])


def assert_apple_reexports_it_unchanged(package, scratch):
    """Apple's loader infers every type again, and Apple's exporter then writes what we wrote."""
    spec, weights = spec_of(package), package / "Data/com.apple.CoreML/weights"
    program = load(spec, spec.specificationVersion, str(weights))
    folder = scratch / f"{package.stem}-weights"
    folder.mkdir()
    _drop_stand_ins(program.functions["main"])
    program._add_essential_scope_source([])
    exporter = MILProtoExporter(program, str(folder), spec.specificationVersion)
    theirs = exporter.export().functions["main"]
    # The weights are flushed when their writer is dropped.
    del exporter
    ours = spec.mlProgram.functions["main"]
    assert (ours.opset, ours.inputs) == (theirs.opset, theirs.inputs)
    our_block, their_block = (f.block_specializations[f.opset] for f in (ours, theirs))
    assert our_block.outputs == their_block.outputs
    for our_op, their_op in zip(our_block.operations, their_block.operations, strict=True):
        assert our_op == their_op, _difference(our_op, their_op)
    if (folder / "weight.bin").exists():
        assert (weights / "weight.bin").read_bytes() == (folder / "weight.bin").read_bytes()
    else:
        assert (weights / "weight.bin").read_bytes()[:4] == bytes(4)


def convert(program, path, **options):
    """Save what Apple's converter makes of a MIL program."""
    kind = "mlprogram" if path.suffix == ".mlpackage" else "neuralnetwork"
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        ct.convert(program, convert_to=kind, skip_model_load=True, **options).save(str(path))
    return spec_of(path)


def assert_apple_loads(package):
    """Apple's loader checks each op's arguments, and infers its type again."""
    spec = spec_of(package)
    load(spec, spec.specificationVersion, str(package / "Data/com.apple.CoreML/weights"))


def single_precision_steps(package):
    """The ops that compute in fp32, other than casts at the ports."""
    block = block_of(spec_of(package))
    return [
        op.type
        for op in block.operations
        if op.outputs[0].type.tensorType.dataType == ct.proto.MIL_pb2.FLOAT32
        and op.type != "const"
        and not (op.type == "cast" and op.outputs[0].name in block.outputs)
    ]
