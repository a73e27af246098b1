import io

from poolbuild import Observer, verify_models
from poolbuild.report import progress
from tests.engine.conftest import project  # noqa: F401
from tests.support.onnx_nets import Net


class Stages(Observer):
    def __init__(self):
        self.seen = []

    def verifying(self, model, stage):
        self.seen.append((model, stage))


def test_an_observer_hears_of_each_input(project):  # noqa: F811
    net = Net()
    net.Relu(net.input((1, 4), declared=[1, "n"]))
    net.save(project.root / "models")
    project.configure('targets = ["onnx"]\n[models.net]\nsizes = { n = "1..2" }')
    assert verify_models(root=project.root, observer=(observer := Stages())).ok
    assert observer.seen[0] == ("net", "input 1 at [1, 2]")
    assert observer.seen[-1] == ("net", "input 3 at [1, 1]")


def test_a_log_gets_a_line_only_once_in_a_while(monkeypatch):
    clock = [0.0]
    monkeypatch.setattr(progress.time, "monotonic", lambda: clock[0])
    bar, lines = progress.ProgressBar(io.StringIO()), []
    bar.show(0, 1, ["net"])
    bar.show_stage("net", "input 2")
    for clock[0] in (29, 31, 32):
        lines.append(bar.line_for_a_log())
    assert lines == ["", "still verifying net (input 2)", ""]
