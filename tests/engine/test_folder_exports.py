"""An export with `{folder}`: one run, several models, and the assets that they share."""

import shutil

import pytest

from poolbuild import UsageError, check_models, clean_models, inspect_model
from tests.engine.exporting import FOLDER_EXPORT, FOLDER_SCRIPT, fill_hub, runs
from tests.release.record import pets
from tests.support.workspace import files_under, onnx_net, statuses

pytestmark = pytest.mark.usefixtures("warm_workers")
MODELS = ("speech/encoder", "speech/parts/decoder")
ASSETS = {"parts/config.json": b"config 0", "tokenizer.json": b"tokenizer 0"}


@pytest.fixture
def hub(project):
    fill_hub(project)
    project.configure(FOLDER_EXPORT)
    return project


def shared(project):
    return files_under(project.output / "speech.assets")


def test_one_run_gives_every_model_and_their_assets(hub):
    hub.write("hub/.cache/downloaded-at", "noon")
    hub.configure(FOLDER_EXPORT + '[models."speech/enc*".variants.full]\nprecision = "fp32"')
    assert statuses(result := hub.build(dry_run=True)) == {"speech/": "built"}
    assert result.warnings == () and runs(hub) == 0
    names = sorted([*MODELS, "speech/encoder-full"])
    assert statuses(result := hub.build()) == dict.fromkeys(names, "built")
    assert result.warnings == () and shared(hub) == ASSETS
    listed = [x["path"] for x in hub.manifest("speech/encoder")["assets"]]
    assert listed == [f"build/speech.assets/{name}" for name in ASSETS]
    assert statuses(hub.build()) == dict.fromkeys(names, "fresh") and runs(hub) == 1
    assert hub.outputs() == hub.clean_build()


@pytest.mark.parametrize(
    "lost", ["", "speech.assets", ".poolbuild/exports", ".poolbuild/ledger", ".poolbuild"]
)
def test_what_is_lost_comes_back_without_a_run(hub, lost):
    hub.build()
    before, path = hub.outputs(), hub.output / lost
    shutil.rmtree(path) if path.is_dir() else path.unlink()
    result = hub.build()
    assert result.ok and not any(model.warnings for model in result.models)
    assert hub.outputs() == before and runs(hub) == 1
    assert clean_models(root=hub.root).warnings == () and list(hub.output.iterdir()) == []


def test_another_machine_takes_it_from_the_remote_cache(hub):
    hub.configure(f'remote-cache = "../team"\n{FOLDER_EXPORT}')
    (hub.root.parent / "team").mkdir()
    hub.build()
    before = hub.outputs()
    for folder in (hub.output, hub.cache):
        shutil.rmtree(folder)
    assert statuses(hub.build()) == dict.fromkeys(MODELS, "restored")
    assert hub.outputs() == before and runs(hub) == 1


@pytest.mark.parametrize("loses_ledger", [False, True])
def test_what_it_no_longer_writes_is_removed(hub, loses_ledger):
    hub.build()
    shutil.rmtree(hub.root / "hub/parts")
    if loses_ledger:
        (hub.output / ".poolbuild/ledger").unlink()
    result = hub.build()
    assert result.removed == ("speech/parts/decoder",) and result.models[0].warnings == ()
    assert hub.outputs() == hub.clean_build() and list(shared(hub)) == ["tokenizer.json"]
    (hub.root / "hub/tokenizer.json").unlink()
    assert hub.build().removed == ("speech.assets",) and hub.outputs() == hub.clean_build()
    hub.configure("")
    assert hub.build().ok and hub.outputs() == {}


@pytest.mark.parametrize(
    ("ending", "message"),
    [
        ("sys.exit('no network')", "| no network"),
        ("shutil.rmtree(folder); os.mkdir(folder)", "wrote no ONNX file in {folder}"),
        ("os.truncate(folder + '/encoder.onnx', 60)", "wrote 'encoder.onnx': a file that is cut"),
        ("os.remove(folder + '/parts/decoder.data')", "'parts/decoder.data' isn't beside it"),
        ("os.symlink('nothing', folder + '/x')", "wrote 'x', which is no file"),
        ("os.symlink(os.path.abspath('../secret/key'), folder + '/x')", "no file of the project"),
        ("os.symlink(os.path.abspath('../secret'), folder + '/x')", "no file of the project"),
        ("open(folder + '/x', 'w').write('version https://git-lfs')", "a Git LFS pointer"),
        ("open(folder + '/a\\nb', 'w')", "whose name is not plain"),
    ],
)
def test_a_failure_keeps_every_output(hub, ending, message):
    check_models(root=hub.root, update=True)
    before = hub.outputs()
    hub.write("../secret/key", "private")
    hub.write("export.py", f"{FOLDER_SCRIPT}folder = sys.argv[1]\n{ending}")
    result = hub.build()
    assert statuses(result) == dict.fromkeys(MODELS, "failed") and message in result.models[0].error
    assert hub.outputs() == before


def test_a_failure_with_no_record_of_its_models_keeps_them_too(hub):
    check_models(root=hub.root, update=True)
    before = hub.outputs()
    hub.write("export.py", "raise SystemExit('no network')")
    assert "no network" in hub.build(models=("speech/new",)).models[0].error
    shutil.rmtree(hub.output / ".poolbuild")
    result = check_models(root=hub.root)
    assert statuses(result) == {"speech/": "failed"} and hub.outputs() == before


def test_a_link_to_another_of_its_files_is_copied(hub):
    hub.write("export.py", FOLDER_SCRIPT + "os.symlink('tokenizer.json', sys.argv[1] + '/z.json')")
    assert hub.build().ok and shared(hub)["z.json"] == b"tokenizer 0"


def test_it_runs_only_if_one_of_its_models_may_be_asked_for(hub):
    hub.add_caffe("other")
    assert list(statuses(hub.build(models=("oth*",)))) == ["other"] and runs(hub) == 0
    assert list(statuses(hub.build(models=("*/encoder",)))) == ["speech/encoder"]
    assert shared(hub) == ASSETS
    assert tuple(statuses(hub.build(models=("speech",)))) == MODELS
    with pytest.raises(UsageError, match="did you mean 'speech/encoder'"):
        hub.build(models=("speech/encodr",))


def test_its_models_share_a_shard(hub):
    for name in ("a", "z"):
        hub.add_caffe(name)
    assert list(statuses(hub.build(shard=(1, 2)))) == ["a", "z"] and runs(hub) == 0
    assert tuple(statuses(hub.build(shard=(2, 2)))) == MODELS
    assert hub.build(shard=(1, 2)).removed == () and hub.outputs() == hub.clean_build()


@pytest.mark.parametrize("pattern", ["*/decoder", "speech/parts/**"])
def test_exclude_leaves_a_model_out(hub, pattern):
    hub.configure(f'exclude = ["{pattern}"]\n{FOLDER_EXPORT}')
    assert list(statuses(hub.build())) == ["speech/encoder"] and shared(hub) == ASSETS


def test_a_setting_may_name_one_of_its_assets(hub):
    hub.write("hub/encoder.onnx", pets())
    hub.configure(FOLDER_EXPORT + '[models."*/encoder"]\nlabels = "build/speech.assets/labels"')
    for label in ("dachshund", "greyhound"):
        hub.write("hub/labels", f"cat\n{label}\n")
        assert hub.build().ok
        package = files_under(hub.output / "speech/encoder.mlpackage")
        assert any(label.encode() in content for content in package.values())


def test_names_that_collide(hub):
    hub.write("models/speech/encoder.onnx", onnx_net()[0])
    hub.add_caffe("speech")
    hub.configure(FOLDER_EXPORT + '[models.speech]\nassets = "export.py"')
    own, encoder, decoder = hub.build().models
    assert "would both put assets in 'speech.assets'" in own.error
    assert "share one name" in encoder.error and decoder.ok and shared(hub) == ASSETS


def test_an_asset_that_never_repeats_is_laid_on_the_exporter(hub):
    hub.write("export.py", FOLDER_SCRIPT + "shutil.copy('runs.log', sys.argv[1])")
    check_models(root=hub.root, update=True)
    assert "doesn't repeat its bytes" in check_models(root=hub.root, rebuild=True).models[0].error


def test_inspect_takes_the_name_of_one(hub):
    with pytest.raises(UsageError, match="hasn't run yet"):
        inspect_model("speech/encoder", root=hub.root)
    hub.build()
    assert inspect_model("speech/parts/decoder", root=hub.root)["model"] == "speech/parts/decoder"
    with pytest.raises(UsageError, match="name one: 'speech/encoder'"):
        inspect_model("speech", root=hub.root)


def test_a_command_has_one_placeholder(hub):
    hub.configure('[exports.x]\nrun = ["cp", "{output}", "{folder}"]')
    with pytest.raises(UsageError, match="both"):
        hub.build()
