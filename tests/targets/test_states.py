"""Programs with states and several functions, in each format that has its own form for them."""

import numpy as np
import onnx
import pytest

from poolbuild.compiler.drafts import draft_artifact
from poolbuild.compiler.manifest.contents import contents_of
from poolbuild.compiler.saving import save_all
from poolbuild.errors import ModelError
from poolbuild.ir import ops
from poolbuild.ir.compose import floats, linear, reduce, reshape, unary
from poolbuild.ir.graph import Graph, Port, between_layers
from poolbuild.ir.nodes import apply, placeholder
from poolbuild.ir.program import Program, State
from poolbuild.targets import TARGETS
from poolbuild.verify.coreml.evaluator import SavedModel
from tests.support import apple
from tests.support.compiling import assert_close, needs_runtime, options_of, runtime
from tests.support.onnx_nets import Net

WIDTH, PLACES = 64, 6
CACHE, MEMORY = (1, PLACES, WIDTH), (1, 1, WIDTH)
WEIGHTS = Net().weights(WIDTH, WIDTH)
ROWS = Net(seed=1).noise(1, PLACES, WIDTH)
STATES = State("cache", "cache_out"), State("memory", "memory_out")
AIMODEL = pytest.param("aimodel", marks=needs_runtime("aimodel"))


def filling(rows, *, answers):
    """Writes projected rows into the cache. If it `answers`, it also reads both states."""
    x, place, cache = placeholder((1, rows, WIDTH)), placeholder((1,), "int32"), placeholder(CACHE)
    keys = linear(x, floats(WEIGHTS))
    new = between_layers(apply(ops.WriteSlice(1), cache, keys, reshape(place, ())))
    inputs = [Port("x", x), Port("place", place, "int32"), Port("cache", cache)]
    if not answers:
        return Graph(inputs, [Port("cache_out", new)])
    memory = placeholder(MEMORY)
    y = between_layers(reduce("sum", unary("tanh", new), [1]) + memory)
    return Graph([*inputs, Port("memory", memory)], [Port("y", y), Port("cache_out", new)])


def program():
    x = placeholder(MEMORY)
    encode = Graph([Port("x", x)], [Port("memory_out", between_layers(unary("tanh", x)))])
    functions = {"prefill_2": filling(2, answers=False), "decode": filling(1, answers=True)}
    return Program({"encode": encode, **functions}, STATES)


def saved(source, target, folder, **options):
    draft = draft_artifact(source, target, options_of(**options))
    save_all([(draft, path := folder / f"saved.{target}")], 1)
    return draft, path


@pytest.mark.parametrize("target", ["tflite", "mlpackage", AIMODEL])
@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-5), ("fp16", 1e-2)])
def test_functions_fill_and_read_the_same_states(target, precision, tolerance, tmp_path):
    draft, path = saved(program(), target, tmp_path, precision=precision)
    process, states = runtime(TARGETS[target].runtime), {x: draft.outputs[y] for x, y in STATES}

    def call(function, start, stop, wanted=()):
        inputs = {"x": ROWS[:, start:stop], "place": np.array([start])}
        return process.call(path, function, inputs, wanted, states, function == "encode")

    for _ in range(2):
        call("encode", 5, 6)
        call("prefill_2", 0, 2)
        call("prefill_2", 2, 4)
        for place in (4, 5):
            expected = np.tanh(ROWS[:, : place + 1] @ WEIGHTS.T).sum(1) + np.tanh(ROWS[:, 5:])
            assert_close(call("decode", place, place + 1, ["y"])["y"], expected, tolerance)
    once = WEIGHTS.size * {"fp32": 4, "fp16": 2}[precision]
    assert sum(contents_of(draft, target)["weights"]["by_type"].values()) == once
    assert once < max(file.stat().st_size for file in (path, *path.rglob("*"))) < 2 * once


def test_onnxruntime_fills_a_cache_in_one_buffer(tmp_path):
    source = Program({"main": filling(2, answers=False)}, STATES[:1])
    _, path = saved(source, "onnx", tmp_path, precision="fp32")
    onnx.checker.check_model(path, full_check=True)
    (writer,) = (node for node in onnx.load(path).graph.node if "cache" in node.input)
    assert (writer.op_type, writer.output) == ("TensorScatter", ["cache_out"])
    for start in (0, 2, 4):
        inputs = {"x": ROWS[:, start : start + 2], "place": np.array([start])}
        arguments = inputs, ["cache_out"], dict(STATES[:1]), start == 0
        given = runtime(TARGETS["onnx"].runtime).call(path, None, *arguments)
    assert_close(given["cache_out"], ROWS @ WEIGHTS.T)


def made_by_coremltools(folder):
    ct, types = apple.ct, apple.ct.converters.mil.mil.types
    mb, merged = ct.converters.mil.Builder, ct.utils.MultiFunctionDescriptor()
    for name, rows in (("decode", 1), ("pair", 2)):
        specs = [
            mb.TensorSpec((1, rows, WIDTH)),
            mb.TensorSpec((1,), types.int32),
            *(mb.StateTensorSpec(shape, types.fp16) for shape in (CACHE, MEMORY)),
        ]

        @mb.program(input_specs=specs, opset_version=ct.target.iOS18)
        def function(x, place, cache, memory):
            keys = mb.linear(x=mb.cast(x=x, dtype="fp16"), weight=WEIGHTS.astype("e"))
            begin = mb.mul(x=place, y=[0, 1, 0])
            end, old = mb.add(x=begin, y=list(x.shape)), mb.read_state(input=cache)
            new = mb.slice_update(x=old, update=keys, begin=begin, end=end)
            new = mb.coreml_update_state(state=cache, value=new)
            total = mb.reduce_sum(x=mb.tanh(x=new), axes=[1], keep_dims=True)
            return mb.cast(x=mb.add(x=total, y=mb.read_state(input=memory)), dtype="fp32", name="y")

        path = folder / f"{name}.mlpackage"
        apple.convert(function, path, minimum_deployment_target=ct.target.iOS18)
        merged.add_function(str(path), "main", name)
    merged.default_function_name = "decode"
    ct.utils.save_multifunction(merged, str(path := folder / "theirs.mlpackage"))
    return path


def steps_on_the_cache(function):
    steps = function.block_specializations[function.opset].operations
    bound = ((op, {x.name for each in op.inputs.values() for x in each.arguments}) for op in steps)
    return [
        (
            op.type,
            sorted(op.inputs.keys() & {"input", "data", "update"}),
            [x.type for x in op.outputs],
        )
        for op, names in bound
        if "cache" in names or op.type == "slice_update"
    ]


def test_a_package_is_laid_out_as_coremltools_does_it(tmp_path):
    source = program()
    functions = {"decode": filling(1, answers=True), "pair": filling(2, answers=True)}
    _, ours = saved(Program(functions | {"encode": source.first}, STATES), "mlpackage", tmp_path)
    theirs = made_by_coremltools(tmp_path)
    apple.assert_apple_loads(ours)
    our_spec, their_spec = map(apple.spec_of, (ours, theirs))
    assert our_spec.specificationVersion == their_spec.specificationVersion
    assert our_spec.description.defaultFunctionName == their_spec.description.defaultFunctionName
    assert our_spec.description.functions[:2] == their_spec.description.functions[:]
    for name in functions:
        our_function, their_function = (x.mlProgram.functions[name] for x in (our_spec, their_spec))
        assert our_function.inputs == their_function.inputs
        assert steps_on_the_cache(our_function) == steps_on_the_cache(their_function)
    inputs = {"x": ROWS[:, :2], "place": np.array([3]), "memory": ROWS[:, 5:]}
    mine, apples = (SavedModel(x, "pair").run(inputs, ["y", "cache"]) for x in (ours, theirs))
    assert_close(apples["cache"][:, 3:5], ROWS[:, :2] @ WEIGHTS.T, 1e-2)
    assert_close(mine["y"], apples["y"], 1e-2)


def test_the_manifest_tells_who_keeps_a_state():
    def contents(target, **options):
        return contents_of(draft_artifact(program(), target, options_of(**options)), target)

    half, single = contents("mlpackage"), contents("mlpackage", precision="fp32")
    assert half["states"]["cache"] == {"output": None, "shape": [*CACHE], "dtype": "float16"}
    ports = {
        name: [x["name"] for side in sides.values() for x in side]
        for name, sides in half["functions"].items()
    }
    assert ports == {
        "encode": ["x", "written"],
        "prefill_2": ["x", "place", "written"],
        "decode": ["x", "place", "y"],
    }
    assert single["states"]["cache"]["output"] == "cache_out"
    assert "states are fp16, and the precision is fp32" in single["states"]["cache"]["reason"]
    assert contents("tflite")["states"]["memory"]["output"] == "memory"


def test_several_functions_need_ios_18():
    with pytest.raises(ModelError, match="several functions needs iOS18"):
        draft_artifact(program(), "mlpackage", options_of(deployment_target="iOS17"))
