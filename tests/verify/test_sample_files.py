"""Samples become the arrays that an artifact takes, or an error that names the file."""

import struct
import sys

import numpy as np
import pytest
from PIL import Image

from poolbuild.compiler.app.images import Normalization
from poolbuild.compiler.samples.feeds import load_sample, sample_files
from poolbuild.errors import ModelError
from poolbuild.ir.graph import Graph, Port
from poolbuild.ir.nodes import placeholder
from poolbuild.ir.sizes import one_of, ranging
from poolbuild.jobs import Source, SourceFile

COLOURS = np.arange(18, dtype=np.uint8).reshape(2, 3, 3) * 10


def load(path, shape, color=None, dtype="float32", names=("x",)):
    graph = Graph([Port(name, placeholder(shape), dtype) for name in names], [])
    images = {"x": Normalization(color, 0, 1, shape[1] not in (1, 3))} if color else {}
    return load_sample(SourceFile(path, f"samples/{path.name}"), graph, images)["x"]


def saved(folder, picture, name="a.png", **options):
    picture.save(folder / name, **options)
    return folder / name


def test_only_samples_are_listed_and_in_order(tmp_path):
    roles = ["sample:b", "graph", "sample:a", "mean:sample:c"]
    source = Source("onnx", {role: SourceFile(tmp_path, role) for role in roles})
    assert [file.label for file in sample_files(source)] == ["sample:a", "sample:b"]


def test_arrays_take_the_type_of_their_input(tmp_path):
    np.savez(tmp_path / "a.npz", **{"in:x": [[1.0, 7.0]], "out:y": [0]})
    x = load(tmp_path / "a.npz", (1, ranging("n", 1, 4)), dtype="int64")
    assert (x.dtype, x.tolist()) == (np.int64, [[1, 7]])


def test_a_picture_follows_the_layout_the_colour_order_and_the_batch(tmp_path):
    path = saved(tmp_path, Image.fromarray(COLOURS))
    assert np.array_equal(load(path, (1, 2, 3, 3), "RGB"), COLOURS[None])
    planes = COLOURS.transpose(2, 0, 1)[::-1]
    assert np.array_equal(load(path, (2, 3, 2, 3), "BGR"), [planes, planes])
    greys = load(path, (1, 1, 2, 3), "GRAY")[0, 0]
    np.testing.assert_allclose(greys, COLOURS @ [0.299, 0.587, 0.114], atol=0.51)


def test_a_picture_is_turned_upright(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6  # To be shown turned a quarter clockwise.
    path = saved(tmp_path, Image.fromarray(COLOURS), exif=exif)
    upright = np.rot90(COLOURS, -1).transpose(2, 0, 1)
    assert np.array_equal(load(path, (1, 3, 3, 2), "RGB")[0], upright)


def with_palette():
    picture = Image.new("P", (2, 2), 1)
    picture.putpalette([0, 0, 0, 10, 20, 30])
    return picture


@pytest.mark.parametrize(
    ("picture", "colour"),
    [
        (Image.new("L", (2, 2), 77), [77] * 3),
        (Image.new("1", (2, 2), 1), [255] * 3),
        (Image.new("I;16", (2, 2), 100 * 257), [100] * 3),
        (Image.new("RGBA", (2, 2), (10, 20, 30, 255)), [10, 20, 30]),
        (Image.new("RGBA", (2, 2), (10, 20, 30, 0)), [255] * 3),
        (with_palette(), [10, 20, 30]),
    ],
)
def test_every_kind_of_picture_gives_the_colour_that_it_shows(picture, colour, tmp_path):
    assert load(saved(tmp_path, picture), (1, 3, 4, 4), "RGB")[0, :, 0, 0].tolist() == colour


@pytest.mark.parametrize(
    ("height", "width", "expected"),
    [
        (ranging("h", 32, 960, 32), ranging("w", 32, 960, 32), (96, 192)),
        (ranging("h", 8, 50), ranging("w", 8, 50), (25, 50)),
        (48, ranging("w", 300, 400), (48, 300)),
        (one_of("n", [16, 128, 512]), one_of("n", [16, 160, 512]), (128, 160)),
    ],
)
def test_a_picture_takes_the_nearest_size(height, width, expected, tmp_path):
    path = saved(tmp_path, Image.new("RGB", (200, 100)))
    assert load(path, (ranging("b", 1, 4), 3, height, width), "RGB").shape == (1, 3, *expected)


def cut_short(path):
    path.write_bytes(path.read_bytes()[:-40])


@pytest.mark.parametrize(
    ("name", "write", "options", "cause"),
    [
        ("a.npz", lambda p: p.write_text("no"), {}, "not an .npz of arrays"),
        ("a.npz", lambda p: None, {}, "No such file"),
        ("a.npy", lambda p: np.save(p, [1]), {}, "not an .npz of arrays"),
        ("a.npz", lambda p: np.savez(p, y=[1], z=[2]), {}, "no numbers for the input 'x'"),
        ("a.npz", lambda p: np.savez(p, x=[1]), {}, r"'x' is \[1\], and the model takes"),
        ("a.npz", lambda p: np.savez(p, np.full((1, 3, 2, 2), 0.5)), {"dtype": "int32"}, "0.5"),
        ("a.npz", lambda p: np.savez(p, np.full((1, 3, 2, 2), 256)), {"dtype": "uint8"}, "256"),
        ("a.txt", lambda p: p.write_text("no"), {"color": "RGB"}, "nor a picture"),
        ("a.png", lambda p: with_palette().save(p), {}, "doesn't take pictures"),
        ("a.png", lambda p: with_palette().save(p), {"names": "xy"}, "can't fill the inputs"),
        (
            "a.bmp",
            lambda p: (Image.new("RGB", (9, 9)).save(p), cut_short(p)),
            {"color": "RGB"},
            "can't be read",
        ),
    ],
)
def test_an_unfit_sample_is_named(name, write, options, cause, tmp_path):
    write(tmp_path / name)
    with pytest.raises(ModelError, match=cause) as caught:
        load(tmp_path / name, (1, 3, 2, 2), **options)
    assert caught.value.file == f"samples/{name}" and caught.value.remedy


def test_without_pillow_the_extra_is_named(tmp_path, monkeypatch):
    path = saved(tmp_path, with_palette())
    monkeypatch.setitem(sys.modules, "PIL", None)
    with pytest.raises(ModelError, match="`pictures` extra"):
        load(path, (1, 3, 2, 2), "RGB")


def rgb_float_tiff(path):
    """One pixel. Pillow neither writes nor reads three channels of floats."""
    tags = {256: 1, 257: 1, 258: 32, 259: 1, 262: 2, 273: 8, 277: 3, 278: 1, 279: 12, 339: 3}
    entries = b"".join(struct.pack("<HHII", tag, 3, 1, value) for tag, value in tags.items())
    opening = struct.pack("<4sI3fH", b"II*\0", 20, 0.1, 0.5, 0.9, len(tags))
    path.write_bytes(opening + entries + bytes(4))


def holding(content):
    return lambda path: path.write_bytes(content)


LFS_POINTER = holding(b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n")
FRACTIONS = np.array([[0, 0.25], [0.5, 1]], np.float32)


@pytest.mark.parametrize(
    ("name", "write", "words"),
    [
        ("a.heic", holding(b"\0\0\0\x18ftypheic" + bytes(40)), ["HEIC", "convert it"]),
        ("a.jpg", holding(b"\0\0\0\x18ftypheix" + bytes(40)), ["HEIC"]),
        ("a.npy", lambda p: np.save(p, FRACTIONS), ["it is an .npy", "numpy.savez"]),
        ("a.tif", lambda p: Image.fromarray(FRACTIONS).save(p), ["floats from 0 to 1", "8 bits"]),
        ("a.tif", lambda p: Image.new("I", (2, 2), 70000).save(p), ["integers from 7e+04"]),
        ("a.tif", rgb_float_tiff, ["a TIFF of floats", "8 bits"]),
        ("a.jpg", LFS_POINTER, ["Git LFS pointer", "git lfs pull"]),
        ("a.npz", LFS_POINTER, ["Git LFS pointer", "git lfs pull"]),
        ("a.npz", holding(b"/annex/objects/SHA256E-s9--00.npz\n"), ["git annex get"]),
        ("a.jpg", holding(b"\n<!DOCTYPE html><title>Sign in</title>"), ["an HTML page"]),
        ("a.png", holding(b""), ["is empty"]),
    ],
)
def test_a_file_that_is_taken_for_a_sample_is_told_for_what_it_is(name, write, words, tmp_path):
    write(tmp_path / name)
    with pytest.raises(ModelError) as caught:
        load(tmp_path / name, (1, 3, 2, 2), "RGB")
    assert all(word in str(caught.value) for word in [f"samples/{name}: ", *words]), caught.value


def test_a_tiff_of_floats_that_are_pixels_is_taken(tmp_path):
    path = saved(tmp_path, Image.fromarray(FRACTIONS * 200), "a.tif")
    assert load(path, (1, 1, 2, 2), "GRAY").tolist() == [[[[0, 50], [100, 200]]]]


PIXELS = np.linspace(0, 255, 12).reshape(1, 3, 2, 2)


@pytest.mark.parametrize(
    "values",
    [
        pytest.param(PIXELS / 127.5 - 1, id="-1..1"),
        pytest.param(PIXELS / 255, id="0..1"),
        pytest.param((PIXELS / 255 - 0.45) / 0.22, id="normalised"),
        pytest.param((PIXELS / 510 + 0.05) / 0.22, id="bright and normalised"),
        pytest.param(np.rint(PIXELS) - 117, id="less the mean"),
        pytest.param(np.rint(PIXELS / 255), id="black and white"),
        pytest.param(PIXELS > 100, id="booleans"),
        pytest.param((PIXELS * 257).astype(np.uint16), id="16 bits"),
        pytest.param(np.where(PIXELS > 250, np.nan, PIXELS), id="nan"),
    ],
)
def test_an_image_input_takes_nothing_but_pixels(values, tmp_path):
    np.savez(tmp_path / "a.npz", values)
    with pytest.raises(ModelError, match="an image input takes pixels from 0 to 255"):
        load(tmp_path / "a.npz", (1, 3, 2, 2), "RGB")
    assert np.allclose(load(tmp_path / "a.npz", (1, 3, 2, 2)), values, equal_nan=True)


@pytest.mark.parametrize(
    "values",
    [PIXELS, PIXELS * 1.001, PIXELS / 20, PIXELS * 0, PIXELS // 64, (PIXELS > 9).astype(np.uint8)],
)
def test_dark_pictures_and_resized_ones_are_pixels(values, tmp_path):
    np.savez(tmp_path / "a.npz", values)
    assert np.allclose(load(tmp_path / "a.npz", (1, 3, 2, 2), "RGB"), values)
