"""What commit f0c7faf wrote opens whole. `fixtures/project` and `fixtures/state` are a migration that it made."""

import json
import shutil
from pathlib import Path

import cattrs
import click
import pytest

from jaxrewrite import cli
from jaxrewrite.migrate.cache import Cache
from jaxrewrite.migrate.report import Report
from jaxrewrite.migrate.suite import SuiteRun
from jaxrewrite.rewriting.registry import installed_rules
from jaxrewrite.source import load_settings
from jaxrewrite.verify import Measurement, Recording, Verdict

FIXTURES = Path(__file__).with_name("fixtures")
BEFORE = (FIXTURES / "model.before.py").read_text()


@pytest.fixture
def state(run):
    shutil.copytree(FIXTURES / "project", ".", dirs_exist_ok=True)
    return Path(shutil.copytree(FIXTURES / "state", ".jaxrewrite_cache"))


def assert_holds(stored, now):
    """Keys may have been added since."""
    if isinstance(stored, dict):
        for key, value in stored.items():
            assert_holds(value, now[key])
    elif isinstance(stored, list):
        for old, new in zip(stored, now, strict=True):
            assert_holds(old, new)
    else:
        assert stored == now


def test_settings(state):
    settings = load_settings("model.py")
    assert (settings.select, settings.ignore) == (("loop-", "mask-", "branch-"), ("loop-to-einsum",))
    assert (settings.exclude, settings.line_length) == (("vendored/",), 100)
    assert (settings.run, settings.device) == ("python main.py", "cpu")


def test_a_report(run, state):
    path = str(state / "report.json")
    assert_holds(json.loads(Path(path).read_text()), cattrs.unstructure(Report.read(path)))
    assert run("report", path, "-o", "again.html").status == 0
    assert "squares" in Path("again.html").read_text()


def test_undo_with_its_journal(run, state):
    assert Path("model.py").read_text() != BEFORE
    assert run("migrate", "--undo").status == 0
    assert Path("model.py").read_text() == BEFORE


def test_its_cache_and_recording(state):
    [folder] = state.glob("checks-*")
    cache = Cache(state, folder.name.rpartition("-")[2])
    entries = {file.stem: json.loads(file.read_text()) for file in folder.glob("*.json")}
    assert len(entries) == 3
    for key, stored in entries.items():
        kind = SuiteRun if key == "baseline" else Measurement if "timings" in stored else Verdict
        assert_holds(stored, cattrs.unstructure(cache.get(key, kind)))
    recording = Recording.load(folder / "recording")
    [call] = recording.calls("/project/model.py", "squares")
    assert call.snapshot.values["xs"].data.sum() == 190
    assert recording.observations("/project/model.py")["squares"].eager_calls == 1


def test_the_json_of_check(run, state):
    Path("model.py").write_text(BEFORE)
    released = json.loads((FIXTURES / "findings.json").read_text())
    now = json.loads(run("check", "--format", "json").out)
    assert [one["rule"] for one in now] == [one["rule"] for one in released]
    assert all(old.keys() <= new.keys() for old, new in zip(released, now, strict=True))


def test_flags_and_rule_names():
    released = json.loads((FIXTURES / "command_line.json").read_text())
    [group] = (value for value in vars(cli).values() if isinstance(value, click.Group))
    for name, flags in released["flags"].items():
        parameters = group.get_command(click.Context(group), name).params
        assert set(flags) <= {flag for one in parameters for flag in (*one.opts, *one.secondary_opts)}, name
    assert set(released["rules"]) - {rule.name for rule in installed_rules()} == {"branch-host-call"}


def test_settings_that_name_the_renamed_rule(run):
    Path("pyproject.toml").write_text('[tool.jaxrewrite]\nignore = ["branch-host-call", "mask-"]\n')
    assert load_settings("model.py").ignore == ("concrete-host-call", "concrete-table", "mask-")
