import pytest

from poolbuild import UsageError, build_models
from tests.support.workspace import INVOKE, statuses


def checkout(team):
    project = team.checkout()
    for index in range(5):
        project.add_caffe(f"more/net{index}", 2 + index)
    return project


def test_the_shards_are_even_and_disjoint_and_add_up_to_a_whole_build(team):
    union, counts = {}, []
    for index in (1, 2, 3):
        project = checkout(team)
        # Each machine has stray files of its own.
        project.write(f"models/{'aez'[index - 1]}.json", "[]")
        counts.append(list(statuses(project.build(shard=(index, 3))).values()).count("built"))
        assert not union.keys() & project.outputs().keys()
        union |= project.outputs()
    assert counts == [3, 2, 2] and union == project.clean_build()


def test_a_shard_leaves_the_others_outputs_and_may_be_empty(team):
    project = team.checkout()
    project.poolbuild("init")
    assert "built    a " in project.poolbuild("build", "--shard", "1/2").stdout
    assert "1 built" in project.run(*INVOKE, "build-models", "--shard", "2/2").stdout
    assert build_models(root=project.root, shard="3/3").models == ()
    assert project.outputs() == team.clean_bytes


@pytest.mark.parametrize("shard", ["0/2", "3/2", "1", "a/b", "1/0", ""])
def test_a_shard_that_does_not_exist(team, shard):
    with pytest.raises(UsageError, match="I from 1 to N"):
        build_models(root=team.checkout().root, shard=shard)


def test_a_cluster_needs_a_remote_cache(team):
    with pytest.raises(UsageError, match="needs a remote cache"):
        team.checkout().build(scheduler="tcp://127.0.0.1:1")
