import hashlib
import json
from importlib.resources import files

import jsonschema

from poolbuild import __version__, inspect_model
from tests.support.workspace import Workspace, files_under

SCHEMA = json.loads(files("poolbuild").joinpath("manifest.schema.json").read_text())


def test_manifests_and_inspections_follow_the_schema(project):
    project.configure("[models.a]\ninput-shapes = { data = [1, 4, 20, 20] }")
    sources = {
        "a": project.add_onnx("a", size="open", external="a.data"),
        "b": project.add_caffe("b"),
    }
    assert project.build().ok and project.build(pools_only=True).ok
    for name, source in sources.items():
        manifest, inspection = project.manifest(name), inspect_model(source, root=project.root)
        jsonschema.validate(manifest, SCHEMA)
        jsonschema.validate(inspection, SCHEMA)
        assert "artifacts" not in inspection
        for document in (manifest, inspection):
            assert document["pools"][0].pop("lowering")["mlpackage"]
        del manifest["artifacts"]
        assert manifest.items() <= json.loads(json.dumps(inspection)).items()


def test_digests_are_as_documented(project):
    source = project.add_onnx("net")
    project.build(targets=("mlmodel", "mlpackage"))
    manifest = project.manifest("net")

    def sha256(data):
        return hashlib.sha256(data).hexdigest()

    single, folder = manifest["artifacts"]
    package = files_under(project.root / folder["path"])
    listing = "".join(f"{sha256(package[name])}  {name}\n" for name in sorted(package))
    assert folder["sha256"] == sha256(listing.encode())
    assert folder["bytes"] == sum(map(len, package.values()))
    assert single["sha256"] == sha256((project.root / single["path"]).read_bytes())
    assert manifest["source"]["files"] == [
        {"path": "models/net.onnx", "sha256": sha256(source.read_bytes())}
    ]
    assert manifest["tools"] == {"poolbuild": __version__}


def test_two_checkouts_give_the_same_bytes(tmp_path):
    outputs = []
    for jobs, folder, locale in [("1", "here", "C"), ("3", "far away/ö", "C.UTF-8")]:
        checkout = Workspace(tmp_path / folder)
        checkout.add_onnx("сеть/a", external="w.bin")
        checkout.add_caffe("b", 2, 3)
        cache = str(checkout.root / "cache")
        env = {"POOLBUILD_CACHE_DIR": cache, "PYTHONHASHSEED": jobs, "LC_ALL": locale}
        checkout.poolbuild("build", "--jobs", jobs, env=env)
        outputs.append(checkout.outputs())
    assert outputs[0] == outputs[1] != {}
