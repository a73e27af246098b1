"""The project that pins a release must use all that the release can be told."""

import tomllib

from poolbuild import build_models
from poolbuild.jobs import ImageInput
from poolbuild.project.exports import Export
from poolbuild.project.setting_tables import with_nested
from poolbuild.project.settings import SETTINGS
from tests.release import record

TOP_LEVEL = tomllib.loads(record.SETTINGS)["tool"]["poolbuild"]
TABLES = [x for table in (TOP_LEVEL, *TOP_LEVEL["models"].values()) for x in with_nested(table)]
REMEDY = "use it in SETTINGS of tests/release/record.py"


def keys_of(tables):
    return {key for table in tables for key in table}


def test_it_uses_every_setting():
    assert {*SETTINGS, "for", "variants", "exports"} - keys_of(TABLES) == set(), REMEDY


def test_it_uses_every_key_of_an_export_and_of_an_image():
    images = (image for table in TABLES for image in table.get("image-inputs", {}).values())
    assert set(ImageInput._fields) - keys_of(images) == set(), REMEDY
    assert set(Export._fields) - keys_of(TOP_LEVEL["exports"].values()) == {"name"}, REMEDY


def test_its_project_builds(tmp_path, warm_workers):
    record.write_project(tmp_path)
    result = build_models(root=tmp_path)
    assert [model.error for model in result.models if not model.ok] == []
    assert result.models and result.warnings == ()
