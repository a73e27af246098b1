"""--pools-only: an artifact and a cache entry per layer."""

from poolbuild import ModelError, inspect_model
from poolbuild.engine.outputs.paths import pool_outputs
from tests.support.workspace import files_under, statuses


def test_only_the_changed_pool_is_converted_again(project):
    project.add_caffe("net", 2, 3, 4)
    project.build(pools_only=True)
    assert len(project.executor.requests) == 3
    assert statuses(project.build(pools_only=True)) == {"net": "fresh"}

    project.add_caffe("net", 2, 5)
    [result] = project.build(pools_only=True).models
    assert [request.pool for request in project.executor.requests] == [1]
    assert [(each.path, each.status) for each in result.artifacts] == [
        ("build/net.pools/pool1.mlpackage", "restored"),
        ("build/net.pools/pool2.mlpackage", "built"),
    ]
    assert project.outputs() == project.clean_build(pools_only=True)


def test_equal_layers_are_converted_once_across_a_parallel_build(project):
    for index in range(6):
        project.add_caffe(f"net{index}", 2, 3, 2, names=(f"a{index}", f"b{index}", f"c{index}"))
    assert project.build(jobs=6, pools_only=True).ok
    assert len(project.executor.requests) == 2
    assert len(list(project.output.glob("*.pools/*.mlpackage"))) == 18
    assert project.build(jobs=6, pools_only=True, force=True).ok
    assert len(project.executor.requests) == 2


def test_pools_need_no_weights_and_no_cache(project, monkeypatch):
    monkeypatch.setenv("POOLBUILD_CACHE_DIR", str(project.write("a-file", "")))
    for name in "ab":
        source = project.add_caffe(name, 2, 2)
        convolution = 'type: "Convolution" convolution_param { num_output: 2 kernel_size: 1 }'
        layer = f'layer {{ name: "conv" bottom: "out1" top: "conv" {convolution} }}'
        source.write_text(source.read_text() + layer)
    project.configure('[models.b]\nweights = "not/fetched.caffemodel"')
    assert set(statuses(project.build()).values()) == {"failed"}
    assert len(inspect_model(source, root=project.root)["pools"]) == 2
    assert project.build(pools_only=True).ok
    assert len(list(project.output.glob("*.pools/*.mlpackage"))) == 4


def test_pools_and_the_whole_model_share_a_manifest_in_either_order(project):
    def build_both(first):
        project.build(pools_only=first)
        project.build(pools_only=not first)
        return project.outputs()

    project.add_onnx("net")
    one_way = build_both(first=True)
    assert [each.get("pool") for each in project.manifest("net")["artifacts"]] == [None, "pool1"]
    project.add_onnx("net", kernel=3)
    project.build()
    assert not (project.output / "net.pools").exists()
    project.add_onnx("net")
    assert build_both(first=False) == one_way


def test_any_layer_name_gives_a_plain_and_distinct_file():
    names = ["../../x", "/", "", "a/b", "a:b", "A_B", "a_b-2", "\x1b[2J", "池" * 500, ".."]
    stems = [
        path.removeprefix("m.pools/").removesuffix(".t") for path in pool_outputs("m", names, "t")
    ]
    assert stems == [
        "x",
        "pool",
        "pool-2",
        "a_b",
        "a_b-2",
        "A_B-3",
        "a_b-2-2",
        "2J",
        "池" * 56,
        "pool-3",
    ]


def test_a_refused_pool_fails_its_model_and_the_others_are_delivered(project, monkeypatch):
    def refuse_the_second(batch, report):
        (job,), (compiled,) = batch.jobs, run(batch)
        results = (
            ModelError("refused") if request.pool == 1 else made
            for request, made in zip(job.requests, compiled.results, strict=True)
        )
        return (compiled._replace(results=tuple(results)),)

    run = project.executor.run
    project.add_caffe("net", 2, 3, 4)
    project.build(pools_only=True)
    last_good = files_under(project.output / "net.pools/pool2.mlpackage")
    project.add_caffe("net", 5, 6, 7)
    with monkeypatch.context() as patch:
        patch.setattr(project.executor, "run", refuse_the_second)
        for converted in ([0, 1, 2], [1]):
            [result] = project.build(pools_only=True).models
            assert result.status == "failed" and len(result.artifacts) == 2
            assert [request.pool for request in project.executor.requests] == converted
    manifest = project.manifest("net")
    assert [each["pool"] for each in manifest["artifacts"]] == ["pool1", "pool3"]
    assert [bool(pool["lowering"]["mlpackage"]) for pool in manifest["pools"]] == [
        True,
        False,
        True,
    ]
    assert files_under(project.output / "net.pools/pool2.mlpackage") == last_good
    assert project.build(pools_only=True).ok
    assert project.outputs() == project.clean_build(pools_only=True)
