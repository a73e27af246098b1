import pytest

from poolbuild.errors import UsageError
from poolbuild.jobs import ArtifactOptions, ReadOptions, SizeRange
from poolbuild.project import setting_values, size_values
from poolbuild.project.root import find_root, load_project
from poolbuild.project.settings import SETTINGS, ModelSettings

SAMPLE = """# Réglages
targets = ['mlpackage']
precision = "fp32"
[models."vision/*"]
input-shapes = { data = [1, 3, "32..512", 224] }
"""


def load(project, text):
    project.write("poolbuild.toml", text)
    return load_project(str(project.root))


def test_no_setting_is_required(tmp_path):
    loaded = load_project(str(tmp_path))
    assert (loaded.sources, loaded.output) == ((f"{tmp_path}/models",), f"{tmp_path}/build")
    assert loaded.settings_for("net") == ModelSettings(
        ("mlpackage",), ReadOptions(), ArtifactOptions(), {}, {}
    )


def test_every_option_has_a_setting():
    assert {
        field.replace("_", "-")
        for field in ReadOptions._fields + ArtifactOptions._fields
        if field not in ("keeps_levels", "widens_halves")
    } <= set(SETTINGS)


def test_later_tables_win_key_by_key(project):
    loaded = load(
        project,
        'precision = "fp32"\n[models."**/*"]\noutputs = ["a"]\n'
        '[models."vision/*"]\nprecision = "fp16"\n[models."vision/b[1]"]\noutputs = ["b"]',
    )
    assert loaded.settings_for("top").shown == {"outputs": ["a"], "precision": "fp32"}
    assert loaded.settings_for("vision/a").shown == {"outputs": ["a"], "precision": "fp16"}
    assert loaded.settings_for("vision/b[1]").shown == {"outputs": ["b"], "precision": "fp16"}


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "latin-1"])
def test_text_as_people_save_it(project, encoding, newline):
    expected = load(project, SAMPLE)
    assert load(project, SAMPLE.replace("\n", newline).encode(encoding)) == expected


@pytest.mark.parametrize(
    ("written", "flags", "parsed"),
    [
        ([1, 3], ["x=1,3"], ((1, 3),)),
        ([1, "32..512"], ["x=1x32..512"], ((1, SizeRange(32, 512)),)),
        ([[1, 3], [2, 3]], ["x=1,3", "x=[2, 3]"], ((1, 3), (2, 3))),
    ],
)
def test_shapes_in_settings_and_flags(written, flags, parsed):
    assert size_values.input_shapes({"x": written}) == (("x", parsed),)
    assert size_values.input_shapes(size_values.input_shape_flags(flags)) == (("x", parsed),)
    assert size_values.show_input_shapes((("x", parsed),)) == {"x": written}


@pytest.mark.parametrize(
    ("written", "size"), [(7, 7), ("500MB", 500_000_000), ("1.5 gb", 1_500_000_000), ("2KiB", 2048)]
)
def test_sizes(written, size):
    assert setting_values.byte_count(written) == size


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('target = ["mlpackage"]', "did you mean 'targets'"),
        ("[models.a]\ninput_shapes = {}", r'\[models."a"\] unknown .*\n.*\'input-shapes\''),
        ('targets = ["mlpakage"]', "did you mean 'mlpackage'"),
        ("targets = []", "the list is empty"),
        ('precision = "half"', "unknown precision 'half'"),
        ("sources = 3", "sources: expected a list of strings, found 3"),
        ('weights = "w"', "set per model"),
        ('[models.a]\noutput = "x"', "move it to the top level"),
        ("[models.v1.1]\noutputs = []", "put the name in quotes"),
        ('models = ["a"]', "set with `sources`"),
        ("[tool.poolbuild]", "settings stand at the top level"),
        ("input-shapes = { x = [1, -1] }", "a size above 0"),
        ("input-shapes = { x = [true] }", "a size above 0"),
        ('input-shapes = { x = ["9..2"] }', "a rising range"),
        ("input-shapes = { x = [[1], [1, 2]] }", "one rank"),
        ('cache-size = "lots"', "a size such as"),
        ('output = "models"', "could overwrite"),
        ('output = "."', "could overwrite"),
        ("\ntargets = = 1", "poolbuild.toml:2: not valid TOML"),
    ],
)
def test_bad_settings_say_what_to_do(project, text, message):
    with pytest.raises(UsageError, match=message) as caught:
        load(project, text)
    assert caught.value.file == "poolbuild.toml"


def test_settings_in_two_files_are_refused(project):
    project.write("pyproject.toml", "[tool.poolbuild]")
    with pytest.raises(UsageError, match="keep one"):
        load(project, "")


@pytest.mark.parametrize(
    ("marker", "text"),
    [("tasks.py", ""), ("poolbuild.toml", ""), ("pyproject.toml", "[tool.poolbuild]")],
)
def test_the_root_is_the_nearest_marked_folder(project, marker, text):
    project.write(f"inner/{marker}", text)
    start = project.write("inner/library/pyproject.toml", "[tool.other]").parent
    assert find_root(start) == str(project.root / "inner")
