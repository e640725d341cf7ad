import json
from pathlib import Path

import jsonschema
import pytest
import yaml

from routelab.config.messages import setting_keys
from routelab.config.reference import editor_schema, settings_page
from routelab.config.run import RunSettings

ROOT = Path(__file__).parents[2]
STUDIES = sorted([*ROOT.glob("ablations/**/*.yaml"), *ROOT.glob("examples/*.yaml")])


@pytest.fixture(scope="module")
def editor():
    return jsonschema.Draft7Validator(json.loads(editor_schema()))


def test_the_manual_holds_the_current_reference():
    page = settings_page()
    assert (ROOT / "docs" / "settings.md").read_text(encoding="utf-8") == page + "\n", "run routelab settings"
    assert all(f"`{key}" in page for key in setting_keys(RunSettings))


@pytest.mark.parametrize("study", STUDIES, ids=lambda path: path.name)
def test_an_editor_accepts_the_shipped_studies(editor, study):
    assert [error.message for error in editor.iter_errors(yaml.safe_load(study.read_text()))] == []


@pytest.mark.parametrize(
    "study", [{"sedes": 3}, {"run": {"train": {"lr": "fast"}}}, {"arms": {"a": {"model.norm": "layer"}}}]
)
def test_an_editor_marks_mistakes(editor, study):
    assert not editor.is_valid(study)
