import numpy as np

from poolbuild.engine.outputs.last_verdicts import last_verdicts
from poolbuild.engine.outputs.tree import Tree
from poolbuild.project.root import load_project


def verdicts(project, **request):
    [model] = project.build(verify=True, **request).models
    return [(each.passed, each.cached) for each in model.verifications]


def test_a_pass_is_cached_by_all_that_it_depends_on(project):
    project.add_onnx("net")
    assert verdicts(project) == [(True, False)]
    assert verdicts(project) == [(True, True)]
    assert project.executor.jobs == []
    assert verdicts(project, force=True) == [(True, False)]
    assert verdicts(project, pools_only=True) == [(True, False)]
    inputs = str(project.root / "inputs.npz")
    for value, cached in [(1, False), (1, True), (2, False)]:
        np.savez(inputs, data=np.full((1, 4, 12, 12), value, np.float32))
        assert verdicts(project, inputs=inputs) == [(True, cached)]
    project.add_onnx("net", 1)
    assert verdicts(project) == [(True, False)]


def test_verdicts_are_kept_until_the_artifact_is_rebuilt(project):
    def kept():
        return list(last_verdicts(Tree(load_project(str(project.root)))))

    project.add_onnx("net")
    project.build(verify=True)
    project.build()
    assert kept() == ["build/net.mlpackage"]
    project.add_onnx("net", 1)
    project.build()
    assert kept() == []


def test_verify_judges_the_artifact_as_it_lies(project):
    project.add_onnx("net", 1)
    wrong = project.clean_build()
    project.add_onnx("net")
    passed = project.poolbuild("verify").stdout
    assert "built    net" in passed and "verified build/net.mlpackage: " in passed
    for path, content in wrong.items():
        if path.startswith("net.mlpackage/"):
            project.write(f"build/{path}", content)

    result = project.json("verify", "net", status=1)["models"][0]
    [verification] = result["verifications"]
    assert (result["status"], verification["layer"]) == ("failed", "conv1")
    for word in (verification["source_runtime"], verification["artifact_runtime"], "'conv1'"):
        assert word in result["error"]
    assert "was modified since it was built" in result["error"]
    assert project.json("build", "--verify")["models"][0]["status"] == "restored"


def test_missing_inputs_are_bad_usage(project):
    project.add_onnx("net")
    assert "absent.npz" in project.poolbuild("verify", "--inputs", "absent.npz", status=2).stderr
