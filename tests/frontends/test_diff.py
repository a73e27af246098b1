"""`diff`, in real git repositories."""

import json
import re
import shutil
import unicodedata

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper

from poolbuild import UsageError, check_models, diff_models, verify_models
from poolbuild.engine.lock.interfaces import interface_changes
from poolbuild.report.differences import markdown_lines
from tests.support.workspace import INVOKE, caffe_net

pytestmark = pytest.mark.usefixtures("warm_workers")
# As CommonMark has it: it ends at the next run of as many backticks.
CODE_SPAN = re.compile(r"(?<!`)(`+)(?!`)(.+?)(?<!`)\1(?!`)")


def detector(image="image", channels=8, ranking=None):
    """With `ranking`, a layer of that name gives one more output, which no GPU computes."""
    nodes = [helper.make_node("Conv", [image, "w"], ["scores"], "conv")]
    outputs = [helper.make_tensor_value_info("scores", TensorProto.FLOAT, None)]
    if ranking:
        nodes.append(helper.make_node("ArgMax", ["scores"], ["best"], ranking, axis=1))
        outputs.append(helper.make_tensor_value_info("best", TensorProto.INT64, None))
    weights = np.random.default_rng(0).standard_normal((channels, 16, 3, 3), np.float32)
    given = helper.make_tensor_value_info(image, TensorProto.FLOAT, [1, 16, 8, 8])
    graph = helper.make_graph(
        nodes, "net", [given], outputs, [numpy_helper.from_array(weights, "w")]
    )
    opsets = [helper.make_opsetid("", 17)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=9).SerializeToString()


@pytest.fixture
def repository(project):
    """The project lies below the repository's root."""
    project.run("git", "init", "-q", str(project.root.parent))
    project.configure('targets = ["tflite"]')
    project.write("models/det.onnx", detector())
    project.add_caffe("pool")
    assert check_models(root=project.root, update=True).wrote_lock
    project.commit("poolbuild.lock")
    return project


def test_a_change_is_told_by_its_effects(repository, tmp_path):
    assert repository.poolbuild("diff").stdout == "no model differs from the lock at HEAD\n"
    before = (repository.output / "det.tflite").stat().st_size
    repository.write("models/det.onnx", detector("pixels", 36, "argmax"))
    text = repository.poolbuild("diff").stdout
    growth = (repository.output / "det.tflite").stat().st_size / before - 1
    summary = tmp_path / "summary.md"
    summary.write_text("earlier")
    env = {"GITHUB_ACTIONS": "true", "GITHUB_STEP_SUMMARY": str(summary)}
    markdown = repository.poolbuild("diff", "--markdown", env=env).stdout
    assert summary.read_text() == f"earlier\n{markdown}"
    assert "**Breaks an app:** input `image` is renamed to `pixels`" in markdown
    error = check_models(root=repository.root).models[0].error
    for shown in (text, error, markdown.replace("`", "")):
        assert "input image is renamed to pixels" in shown and "pool" not in shown.split()
        assert "output best is new: 1x1x6x6 int64\n" in shown and "argmax leaves the GPU" in shown
        assert f"({growth:+.1%})" in shown
    assert "pixels (breaks an app)" in text and "pixels (breaks an app)" in error
    assert text.endswith("1 model changed since HEAD; 1 would break an app\n")


def test_an_error_that_is_cut_still_tells_each_effect(repository):
    repository.configure('targets = ["circle", "mlmodel", "mlpackage", "mnn", "onnx", "tflite"]')
    check_models(root=repository.root, update=True)
    repository.write("models/det.onnx", detector("pixels", 36, "argmax"))
    error = check_models(root=repository.root).models[0].error
    for words in (
        "renamed to pixels",
        "%)",
        "argmax leaves the GPU",
        "det.onnx changed",
        " more\n",
    ):
        assert words in error


def test_it_compares_with_the_revision_and_not_the_lock_on_disk(repository):
    repository.add_caffe("pool", 3)
    check_models(root=repository.root, update=True)
    assert "kernel [2,2] -> [3,3]" in str(diff_models(root=repository.root).models[1].changes)
    repository.commit("poolbuild.lock")
    assert diff_models(root=repository.root).differences == ()
    repository.write("tasks.py", "from poolbuild.tasks import diff_models")
    task = json.loads(repository.run(*INVOKE, "diff-models", "--ref", "HEAD~1", "--json").stdout)
    listed = repository.json("diff", "HEAD~1", cwd=repository.root / "models")["differences"]
    assert listed == task["differences"]
    assert {(x["model"], x["kind"]) for x in listed} >= {("pool", "pool"), ("pool", "size")}


def test_models_and_targets_that_come_go_or_fail(repository):
    (repository.root / "models/pool.prototxt").rename(repository.root / "models/new.prototxt")
    repository.configure('targets = ["onnx"]')
    found = {(x.model, x.target, x.kind): x for x in diff_models(root=repository.root).differences}
    assert found["pool", None, "removed"].breaks_app and found["det", "tflite", "size"].breaks_app
    assert not any(x.breaks_app for x in found.values() if x.target == "onnx" or x.model == "new")
    repository.write("models/det.onnx", "")
    markdown = repository.poolbuild("diff", "--markdown", status=1).stdout
    assert "1 model added, 1 model removed, 1 model failed since `HEAD`" in markdown
    assert "#### `det` failed" in markdown and "is empty" in markdown


def test_the_verified_error_is_shown_where_it_is_known(repository):
    def remark():
        found = diff_models(root=repository.root).differences
        return [(x.before, x.after) for x in found if x.kind == "error"]

    def verified():
        return verify_models(["det"], root=repository.root).models[0].verifications[0].error

    repository.write("models/det.onnx", detector(channels=9))
    assert remark() == []
    repository.write("models/det.onnx", detector())
    before = verified()
    repository.configure('targets = ["tflite"]\nprecision = "int8"')
    assert remark() == [(before, None)]
    after = verified()
    assert remark() == [(before, after)] and after > before


def test_an_older_lock_passes_and_says_what_it_lacks(repository):
    lock = json.loads((repository.root / "poolbuild.lock").read_bytes())
    for entry in lock["models"].values():
        del entry["contents"]
    repository.write("poolbuild.lock", json.dumps(lock))
    repository.commit("poolbuild.lock")
    assert check_models(root=repository.root).ok
    assert diff_models(root=repository.root).differences == ()
    repository.write("models/det.onnx", detector("pixels"))
    kinds = [x.kind for x in diff_models(root=repository.root).differences]
    assert kinds == ["source", "size", "unknown"]


@pytest.mark.parametrize(
    "name", ["<img src=x>", "`` [a](http://b) `", "a\n\n# b\n::error::c", "@team *{0}* | &amp; \\"]
)
def test_names_stay_text(repository, name):
    repository.write("models/det.onnx", detector(name, ranking=name + "!"))
    repository.write("models/[a](b) <i>.prototxt", "<b>")
    markdown = "\n".join(markdown_lines(diff_models(root=repository.root)))
    assert name.replace("\n", "\\n") in [span.strip() for _, span in CODE_SPAN.findall(markdown)]
    for line in CODE_SPAN.sub("", markdown).split("\n"):
        assert re.fullmatch(r"(#### | *- )?(\*\*[\w :]+\*\*)?([\w :;,.+%()-]|->)*", line), line


def test_a_long_summary_is_cut_to_fit_a_comment(repository):
    repository.write("models/det.onnx", detector("pixels"))
    result = diff_models(root=repository.root)
    many = [x._replace(model=f"m{n}") for n in range(2000) for x in result.differences]
    markdown = "\n".join(markdown_lines(result._replace(differences=tuple(many))))
    assert 50_000 < len(markdown) < 65_536 and "2000 would break an app" in markdown


def test_what_git_cannot_give(repository, tmp_path, monkeypatch):
    for ref in ("nothing", "--help", "a\nHEAD", "", "HEAD:project"):
        with pytest.raises(UsageError, match="git has no commit"):
            diff_models(ref, root=repository.root)
    shutil.copytree(repository.root, other := repository.root.with_name("other"))
    result = diff_models(root=other)
    assert "HEAD has no poolbuild.lock" in result.warnings[0] and result.ok
    lock = (repository.root / "poolbuild.lock").read_text()
    repository.write("poolbuild.lock", lock.replace('"shape"', '"shap"'))
    repository.commit("poolbuild.lock")
    repository.write("models/det.onnx", detector("pixels"))
    with pytest.raises(UsageError, match=r"HEAD:poolbuild\.lock: damaged"):
        diff_models(root=repository.root)
    shutil.rmtree(tmp_path / ".git")
    monkeypatch.setenv("GIT_CEILING_DIRECTORIES", str(tmp_path))
    with pytest.raises(UsageError, match="needs a git checkout"):
        diff_models(root=repository.root)


@pytest.mark.parametrize("forms", [("NFC", "NFD"), ("NFD", "NFC")])
def test_the_lock_equates_composed_and_decomposed_accents(repository, forms):
    first, second = (f"models/{unicodedata.normalize(x, 'café')}.prototxt" for x in forms)
    repository.write(first, caffe_net())
    check_models(root=repository.root, update=True)
    (repository.root / first).rename(repository.root / second)
    assert not check_models(root=repository.root, update=True).wrote_lock
    lock = (repository.root / "poolbuild.lock").read_text()
    repository.write("poolbuild.lock", lock.replace("\\u00e9", "e\\u0301"))
    repository.commit("poolbuild.lock")
    assert check_models(root=repository.root).ok
    assert diff_models(root=repository.root).differences == ()


def ports(*inputs, outputs=()):
    def port(written):
        name, shape, *dtype = written.split()
        sizes = [int(size) if size.isdigit() else size for size in shape.split("x")]
        return {"name": name, "shape": sizes, "dtype": "".join(dtype) or "float32"}

    return {"inputs": list(map(port, inputs)), "outputs": list(map(port, outputs))}


CACHE = {"output": None, "shape": [1, 8], "dtype": "float16"}


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        (ports("a 1"), ports("a 1", "b 2"), {"input b is new: 2 float32": True}),
        (ports("a 1", "b 2"), ports("a 1"), {"input b is gone": True}),
        (ports("a 1"), ports("a 1 int32"), {"input a: 1 float32 -> 1 int32": True}),
        (ports("a 1..8"), ports("a 1..9"), {"input a: 1..8 float32 -> 1..9 float32": False}),
        (ports("a 1..8"), ports("a 2..9"), {"input a: 1..8 float32 -> 2..9 float32": True}),
        (
            ports("a 2"),
            ports("x 1", "b 2"),
            {"input a is renamed to b": True, "input x is new: 1 float32": True},
        ),
        (
            ports(outputs=["y 1"]),
            ports(outputs=["x 1", "y 1"]),
            {"output x is new: 1 float32": False, "output y moves from index 0 to 1": True},
        ),
    ],
)
def test_which_changes_of_ports_break_an_app(old, new, expected):
    found = interface_changes({"ports": old}, {"ports": new}, is_ordered=True)
    assert {each.worded(): each.breaks_app for each in found} == expected
    by_name = interface_changes({"ports": old}, {"ports": new}, is_ordered=False)
    assert [each.worded() for each in by_name] == [x for x in expected if "index" not in x]


def test_functions_and_states():
    old = {"functions": {"decode": ports("t 1"), "prefill_8": ports()}, "states": {"k": CACHE}}
    new = {
        "functions": {"decode": ports("t 2"), "prefill_9": ports()},
        "states": {"k": CACHE | {"shape": [1, 9]}, "v": CACHE},
    }
    assert {x.worded(): x.breaks_app for x in interface_changes(old, new, is_ordered=True)} == {
        "in decode, input t: 1 float32 -> 2 float32": True,
        "function prefill_8 is gone": True,
        "function prefill_9 is new": False,
        "state k: 1x8 float16 -> 1x9 float16": True,
        "state v is new: 1x8 float16": True,
    }
