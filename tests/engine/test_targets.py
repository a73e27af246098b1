"""Which of a model's artifacts stay, as targets come and go."""

from poolbuild.errors import ModelError
from tests.support.workspace import statuses


def listed(project):
    in_manifest = [artifact["target"] for artifact in project.manifest("net")["artifacts"]]
    on_disk = sorted(path.suffix[1:] for path in project.output.glob("net.*"))
    assert on_disk == ["json", *in_manifest]
    return in_manifest


def test_an_extra_target_stays_while_it_is_current(project):
    project.add_onnx("net")
    project.build()
    project.build(targets=("mlmodel",))
    assert [request.target for request in project.executor.requests] == ["mlmodel"]
    assert statuses(project.build()) == {"net": "fresh"}
    assert listed(project) == ["mlmodel", "mlpackage"]
    assert project.outputs() == project.clean_build(targets=("mlpackage", "mlmodel"))

    project.add_onnx("net", 1)
    project.build()
    assert listed(project) == ["mlpackage"]


def test_a_target_taken_out_of_the_settings_goes(project):
    project.add_onnx("net")
    project.build(targets=("mlmodel", "mlpackage"))
    project.configure('targets = ["mlpackage", "mlmodel"]')
    assert statuses(project.build()) == {"net": "fresh"}
    project.configure('targets = ["mlmodel"]')
    assert project.build().models[0].reason == "mlpackage is no longer a target"
    assert listed(project) == ["mlmodel"]
    assert project.outputs() == project.clean_build()


def test_one_targets_refusal_keeps_its_last_artifact_and_stops_no_other(project, monkeypatch):
    project.configure('targets = ["mlmodel", "mlpackage"]')
    project.add_onnx("net")
    project.build()
    before, run = project.outputs(), project.executor.run

    def refuse_the_first(batch, report):
        (compiled,) = run(batch)
        return (compiled._replace(results=(ModelError("refused"), *compiled.results[1:])),)

    project.add_onnx("net", 1)
    with monkeypatch.context() as patch:
        patch.setattr(project.executor, "run", refuse_the_first)
        assert project.build().models[0].error == "models/net.onnx: refused"
    assert project.outputs()["net.mlmodel"] == before["net.mlmodel"]
    assert [each["target"] for each in project.manifest("net")["artifacts"]] == ["mlpackage"]

    assert project.build().ok
    assert [request.target for request in project.executor.requests] == ["mlmodel"]
    assert project.outputs() == project.clean_build()
