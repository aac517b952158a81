import pytest
from projects import lay_out

from jaxrewrite.model import SourceError
from jaxrewrite.source import discover, load_settings


@pytest.fixture(autouse=True)
def repository(tmp_path, monkeypatch):
    (tmp_path / ".git").mkdir()
    monkeypatch.chdir(tmp_path)


def found(*paths, **options):
    return [one.path for one in discover(paths, **options)]


def test_settings_come_from_the_nearest_table(tmp_path):
    table = '\ufeff[tool.jaxrewrite]\r\nselect = ["loop-"]\r\npython = "env/bin/python"\r\n'
    lay_out({"pyproject.toml": table, "sub/pyproject.toml": "[tool.black]\nline-length = 70\n"})
    settings = load_settings("sub/m.py")
    assert (settings.root, settings.select, settings.line_length) == (tmp_path, ("loop-",), 70)
    assert settings.python == str(tmp_path / "env/bin/python")


@pytest.mark.parametrize(
    ("files", "length"),
    [
        ({}, 88),
        ({"ruff.toml": "line-length = 101"}, 101),
        ({"pyproject.toml": "[tool.ruff]\nline-length = 102"}, 102),
        ({"pyproject.toml": "[tool.black]\nline_length = '103'"}, 103),
        ({"pyproject.toml": "[tool.black]\nline-length = 70\n[tool.jaxrewrite]\nline-length = 104"}, 104),
    ],
)
def test_line_length(files, length):
    lay_out(files)
    assert load_settings(".").options().line_length == length


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("exclued = []", "has no setting 'exclued'; did you mean exclude?"),
        ('select = "loop-"', "select must be a list of strings"),
        ('jit = "false"', "jit must be true or false"),
        ("line-length = true", "line-length must be a whole number"),
        ("version = 2", "version must be 1"),
        ("run = pytest -q", "is not valid TOML"),
    ],
)
def test_a_wrong_setting_is_located(line, cause):
    lay_out({"pyproject.toml": f"[tool.jaxrewrite]\nport = false\n{line}\n"})
    with pytest.raises(SourceError) as caught:
        load_settings(".")
    assert caught.value.line == 3
    assert cause in caught.value.cause


def test_discovery_honours_ignores_and_skips_environments():
    names = "a.py n.ipynb notes.txt gen/x.py pkg/b.py pkg/b_pb2.py pkg/keep_pb2.py old/c.py"
    lay_out(dict.fromkeys([*names.split(), "build/d.py", ".hidden/e.py", "env/pyvenv.cfg", "env/f.py"], ""))
    lay_out({".gitignore": "gen/\n*_pb2.py\n\\\n", "pkg/.gitignore": "!keep_pb2.py\n"})
    lay_out({"pyproject.toml": '[tool.jaxrewrite]\nexclude = ["old"]'})
    assert found(".", "a.py") == ["a.py", "n.ipynb", "pkg/b.py", "pkg/keep_pb2.py"]
    assert found("pkg", exclude=("keep_*",)) == ["pkg/b.py"]
    assert found("gen", "old/c.py") == ["gen/x.py", "old/c.py"]
    assert found("old/c.py", "a.py", force_exclude=True) == ["a.py"]


def test_symlinks_give_no_duplicates_loops_or_outside_files(tmp_path):
    lay_out({"inner/a.py": "", "outside.py": ""})
    (tmp_path / "inner/b.py").symlink_to("a.py")
    (tmp_path / "inner/c.py").symlink_to("../outside.py")
    (tmp_path / "inner/loop").symlink_to(".")
    assert found("inner") == ["inner/a.py"]


def test_tests_are_told_apart():
    lay_out(dict.fromkeys(["contest.py", "m_test.py", "tests/helpers.py", "conftest.py"], ""))
    assert [one.path for one in discover(["."]) if not one.is_test] == ["contest.py"]
