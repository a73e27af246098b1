"""The real watcher, while an export runs."""

import time
from contextlib import closing

import pytest

from tests.engine.exporting import FOLDER_EXPORT, SCRIPT, SETTINGS, fill, fill_hub, runs
from tests.frontends.watching import Watch
from tests.support.workspace import POOLBUILD, wait_for

BUILT, FAILED = ({"vision/net": status} for status in ("built", "failed"))
HANGING = SCRIPT + "import time; time.sleep(600)"


@pytest.fixture
def project(project):
    return fill(project)


@pytest.mark.parametrize(
    "ending",
    [
        "open('checkpoints/log', 'a').write('done')",
        "open(f'checkpoints/{os.getpid()}.log', 'w'); sys.exit(1)",
    ],
    ids=["one log", "a new log and a failure"],
)
def test_an_export_that_writes_among_its_needs_does_not_run_for_ever(project, ending):
    project.write("export.py", SCRIPT + ending)
    with closing(Watch(project, *POOLBUILD, "watch")) as watch:
        wait_for(lambda: runs(project) >= 2)
        # Longer than an error is held back, and than a rescan takes to come.
        time.sleep(1.5)
        assert runs(project) == 2
        watch.until(**FAILED)
        project.write("export.py", SCRIPT)
        watch.until(**BUILT)


@pytest.mark.parametrize("corrected", ["settings", "script"])
def test_a_correction_ends_an_export_that_hangs(project, corrected):
    project.write("export.py", HANGING)
    project.write("sound.py", SCRIPT)
    with closing(Watch(project, *POOLBUILD, "watch")) as watch:
        wait_for(lambda: runs(project))
        if corrected == "settings":
            project.configure(SETTINGS.replace("export.py", "sound.py"))
        else:
            project.write("export.py", SCRIPT)
        assert {model["status"] for model in watch.next()["models"]} == {"built"}
        assert runs(project) == 2


def test_other_settings_let_an_export_finish(project):
    waits = "import time\nwhile not os.path.exists('go'): time.sleep(0.01)"
    project.write("export.py", SCRIPT + waits)
    with closing(Watch(project, *POOLBUILD, "watch")) as watch:
        wait_for(lambda: runs(project))
        project.configure(SETTINGS.replace('"mlpackage", "tflite"', '"mnn"'))
        # Long enough for the watcher to have looked twice.
        time.sleep(0.6)
        project.write("go", "")
        watch.until(**BUILT)
        wait_for((project.output / "vision/net.mnn").exists)
        assert runs(project) == 1


def test_assets_and_the_models_of_a_folder_are_followed(project):
    def copied(path, text):
        wait_for(lambda: project.outputs().get(path) == text.encode())

    fill_hub(project)
    project.write("labels/a.txt", "cat")
    project.configure(f'{FOLDER_EXPORT}[models."*/encoder"]\nassets = "**/*.txt"')
    with closing(Watch(project, *POOLBUILD, "watch")) as watch:
        watch.until(**{"speech/encoder": "built"})
        for name in ("a.txt", "new.txt"):
            project.write(f"labels/{name}", "dog")
            watch.until(**{"speech/encoder": "restored"})
            copied(f"speech/encoder.assets/labels/{name}", "dog")
        project.write("hub/tokenizer.json", "other")
        watch.until(**{"speech/parts/decoder": "built"})
        (project.output / "speech.assets").rename(project.root / "elsewhere")
        watch.next()
        copied("speech.assets/tokenizer.json", "other")
        assert watch.is_quiet() and runs(project) == 2
