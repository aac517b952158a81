"""The user's command sees their project, and leaves it as it was: under an overlay, and in a copy."""

import functools
import os
import signal
import sqlite3
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import psutil
import pytest
from projects import lay_out, state_of

from jaxrewrite.verify import Checker, CheckerError, CheckSettings
from jaxrewrite.verify.isolation import NO_OVERLAY_VARIABLE, Isolation, copying, overlay
from jaxrewrite.verify.recording import Conditions

EXPERIMENT = """\
import ctypes, os, shutil, sqlite3, tempfile
from pathlib import Path

import numpy as np

import helper

with open("log.csv", "a") as log:
    log.write("2\\n")
mapped = np.memmap("state.bin", "uint8", "r+")
mapped += 1
mapped.flush()
with sqlite3.connect("runs.db") as database:
    database.execute("insert into runs values (2)")
libc = ctypes.CDLL(None)
libc.write(libc.open(b"native.txt", os.O_WRONLY | os.O_APPEND), b"+", 1)
os.remove("stale.txt")
os.rename("latest.txt", "previous.txt")
os.rename("checkpoints", "checkpoints.old")
shutil.rmtree("cache")
os.replace(tempfile.mkstemp()[1], "helper.py")
for path in ("linked/far.txt", "alias.txt", "far_file.txt", ".venv/lib/note.txt", Path(__file__).with_name("own.txt")):
    with open(path, "a") as file:
        file.write("+")
print(*(Path(name).read_text().split() for name in ("log.csv", "native.txt", "linked/far.txt", "target.txt")))
print(np.fromfile("state.bin", "uint8"), database.execute("select count(*) from runs").fetchone())
print(os.listdir("checkpoints.old"), os.path.exists("cache"), Path("../beside.txt").read_text(), os.getuid())
"""
PRINTED = "['1', '2'] ['n+'] ['f+'] ['t+']\n[1 1] (2,)\n['3.txt'] False b {}\n"


@pytest.fixture
def home(tmp_path, monkeypatch):
    """It holds the project, which is the working directory, and what lies beside that."""
    (tmp_path / "my, project").mkdir()
    monkeypatch.chdir(tmp_path / "my, project")
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
    return tmp_path


@pytest.fixture(scope="module")
def may_mount(tmp_path_factory):
    """The system's own tools are asked, so that a fault of ours is not taken for a limit of the machine."""

    @functools.cache
    def may(is_privileged):
        lower, upper, work = (tmp_path_factory.mktemp("layer") for _ in range(3))
        options = f"lowerdir={lower},upperdir={upper},workdir={work},volatile" + ",userxattr" * (not is_privileged)
        command = f"unshare -m{'' if is_privileged else 'Ur'} mount -t overlay -o {options} overlay {lower}"
        return subprocess.run(command, shell=True, capture_output=True).returncode == 0

    return may


@pytest.fixture(params=["overlay as root", "overlay", "copy"])
def way(request, home, monkeypatch, may_mount):
    if request.param == "copy":
        monkeypatch.setenv(NO_OVERLAY_VARIABLE, "1")
    else:
        is_privileged = request.param == "overlay as root"
        if not may_mount(is_privileged):
            pytest.skip(f"this machine does not allow an {request.param}")
        monkeypatch.delenv(NO_OVERLAY_VARIABLE, raising=False)
        monkeypatch.setattr(overlay, "privileges_to_try", lambda _: [is_privileged])
        monkeypatch.setattr("jaxrewrite.verify.isolation.Copy", None)  # Falling back must not pass for success.
    return request.param


@pytest.fixture
def in_a_copy(home, monkeypatch, tmp_path_factory):
    """With room for a kilobyte and a dozen names."""
    monkeypatch.setenv(NO_OVERLAY_VARIABLE, "1")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
    for name, room in {"_BYTES_OF_SMALLEST": 500, "_BYTES_OF_NEWEST": 500, "_MOST_LAID_OUT": 12}.items():
        monkeypatch.setattr(copying, name, room)


def new_checker():
    return Checker(CheckSettings(root=Path.cwd(), python=sys.executable))


def record(command, **options):
    with new_checker() as checker:
        recording = checker.record(command, {}, **options)
    assert recording.status == 0, recording.output
    return recording


def until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def test_each_run_starts_from_the_same_files_and_changes_none(way, home):
    lay_out({"main.py": EXPERIMENT, "helper.py": "", "log.csv": "1\n", "state.bin": b"\0\0", "native.txt": "n"})
    lay_out(dict.fromkeys(("stale.txt", "latest.txt", "checkpoints/3.txt", "cache/a/b", ".venv/pyvenv.cfg"), ""))
    lay_out({"target.txt": "t", ".venv/lib/note.txt": "", "../beside.txt": "b"})
    lay_out({"../disk/far.txt": "f", "../other/file.txt": ""})
    for link, target in {"linked": home / "disk", "far_file.txt": "../other/file.txt"}.items():
        os.symlink(target, link)
    os.symlink(Path("target.txt").absolute(), "alias.txt")
    with sqlite3.connect("runs.db") as database:
        database.executescript("create table runs (n); insert into runs values (1)")
    before = state_of(home)
    command = "git init -q . && python main.py"
    assert [record(command).printed for _ in range(2)] == [PRINTED.format(os.getuid())] * 2
    assert state_of(home) == before


@pytest.mark.parametrize("how", ["path", "finder"])
def test_an_editable_install_runs_the_sources_on_trial(way, home, how):
    module = "from pathlib import Path\nPath(__file__).with_name('seen.txt').write_text('')\nprint('{}')\n"
    lay_out({"src/package/__init__.py": module.format("old")})
    file = os.path.realpath("src/package/__init__.py")
    finder = f"""
import importlib.util, sys
class Finder:
    def find_spec(name, *_):
        return importlib.util.spec_from_file_location(name, {file!r}) if name == "package" else None
sys.meta_path.append(Finder)
"""
    installing = {"path": f"import sys\nsys.path.append({os.path.abspath('src')!r})", "finder": finder}
    lay_out({"main.py": installing[how] + "\nimport package\n"})
    before = state_of(home)
    recording = record("python main.py", conditions=Conditions(sources={file: module.format("new").encode()}))
    assert (recording.printed, state_of(home)) == ("new\n", before)


def test_a_command_that_goes_to_the_project_by_its_absolute_path(way, home):
    lay_out({"sub/main.py": "import os\nopen('out.txt', 'a').write('x')\nprint(open('out.txt').read(), os.getcwd())\n"})
    lay_out({"job.sh": f"cd '{Path.cwd()}/sub' && python '{Path.cwd()}/sub/main.py'\n"})
    os.symlink(Path.cwd(), home / "link")
    before = state_of(home)
    commands = [f"cd '{Path.cwd()}/sub' && python main.py > log && cat log", "sh job.sh"]
    commands += [f"cd {home}/link/sub && touch made && python main.py"]
    assert {record(command).printed for command in commands} == {f"x {Path.cwd()}/sub\n"}
    assert state_of(home) == before


def test_an_absolute_path_in_the_code_never_reaches_the_file(way, home):
    lay_out({"results.csv": "1", "main.py": f"open({os.path.abspath('results.csv')!r}, 'a').write('2')"})
    with new_checker() as checker:
        recording = checker.record("python main.py && cat results.csv", {})
    assert Path("results.csv").read_text() == "1"
    assert "runs this in a copy" in recording.output if way == "copy" else recording.printed == "12"


def test_what_the_user_saves_meanwhile_stays(way, home):
    def save(chunk):
        if chunk:
            lay_out({"model.py": "edited", "new.py": "made", "../saved": ""})

    lay_out({"model.py": "original"})
    waiting = f"echo theirs > model.py; echo go; until [ -e {home}/saved ]; do sleep 0.02; done"
    record(waiting, echo=save)
    assert {path.name: path.read_text() for path in Path().iterdir()} == {"model.py": "edited", "new.py": "made"}


def test_large_data_is_read_and_not_copied(way, home):
    lay_out({"data/huge.bin": ""})
    os.truncate("data/huge.bin", 10 << 30)
    scratch = '"$(dirname "${PYTHONPATH%%:*}")/.."'
    printed = record(f"head -c 5 data/huge.bin | wc -c; find {scratch} -type f -size +1000 | wc -l").printed
    assert printed.split() == ["5", "0"]


def test_the_files_that_it_wrote_are_known(way, tmp_path_factory):
    lay_out({"log.csv": "1\n", "read.txt": "", "helper.py": "", "main.py": "import helper"})
    sources = {os.path.realpath("main.py"): b"import helper\n"}
    conditions = Conditions(sources=sources, keeps_files_in=tmp_path_factory.mktemp("kept"))
    command = "python main.py; cat read.txt; echo 2 >> log.csv; mkdir out; echo 3 > out/new.txt"
    written = record(command, conditions=conditions).written
    assert {name: Path(one.copy).read_text() for name, one in written.items()} == {
        "log.csv": "1\n2\n",
        "out/new.txt": "3\n",
    }


def test_a_kill_leaves_no_change_no_process_and_no_scratch(way, home, tmp_path_factory):
    lay_out({"log.csv": "1\n"})
    before, temporary = state_of(Path.cwd()), tmp_path_factory.mktemp("temporary")
    command = (
        f"echo 2 >> log.csv; echo $$ ${{PYTHONPATH%%:*}} > {temporary}/a; mv {temporary}/a {temporary}/b; sleep 600"
    )
    script = "import sys, jaxrewrite; jaxrewrite.Checker().record(sys.argv[1], {})"
    with subprocess.Popen([sys.executable, "-c", script, command]) as tool:
        until((temporary / "b").exists)
        pid, hook = (temporary / "b").read_text().split()
        assert os.path.exists(hook)
        tool.send_signal(signal.SIGKILL)

    def has_ended():
        try:
            return psutil.Process(int(pid)).status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    until(lambda: has_ended() and not Path(hook).parents[1].exists())
    assert state_of(Path.cwd()) == before


def test_python_writes_to_what_a_copy_only_shares(in_a_copy, home):
    lay_out({"big.bin": bytes(2000), "old.bin": bytes(2000), **{f"data/many/{n}.txt": "" for n in range(20)}})
    script = """
import os, numpy as np
np.memmap("big.bin", "uint8")[0] = 7
os.rename("old.bin", "older.bin")
open("older.bin", "ab").write(b"x")
print(sum(len(files) for _, _, files in os.walk("data")))
open("data/many/3.txt", "w").write("x")
os.remove("data/many/4.txt")
print(np.fromfile("big.bin", "uint8")[0], os.path.getsize("older.bin"), len(os.listdir("data/many")))
"""
    lay_out({"main.py": script})
    before = state_of(home)
    assert "(data/many, big.bin, old.bin)" in Isolation(Path.cwd()).notice("python main.py", "once")[1]
    assert (record("python main.py").printed, state_of(home)) == ("20\n7 2001 19\n", before)


def test_what_gets_past_a_copy_is_named_and_not_repeated_for_ever(in_a_copy):
    lay_out({"big.bin": bytes(2000), "small.txt": "mine"})
    lay_out({"job.sh": f"echo 1 >> big.bin; echo 1 > '{Path.cwd()}/small.txt'"})
    with new_checker() as checker:
        with pytest.warns(UserWarning, match="big.bin, small.txt changed while the command ran") as caught:
            checker.record("sh job.sh", {})
        earlier = str(caught[0].message).rpartition("earlier versions are in ")[2]
        assert Path(earlier + os.path.realpath("small.txt")).read_text() == "mine"
        with pytest.warns(UserWarning), pytest.raises(CheckerError, match="is not run again"):
            checker.record("sh job.sh", {})


def test_calls_in_a_copy_are_those_of_the_real_files(in_a_copy):
    lay_out({"m.py": "def f(x):\n    return x\n", "main.py": "import m, numpy\nm.f(numpy.arange(3))\n"})
    with new_checker() as checker:
        recording = checker.record("python main.py", {"m.py": ["f"]})
        [call] = recording.calls("m.py", "f")
    assert np.array_equal(call.snapshot.values["x"].data, [0, 1, 2])
    assert (call.search_path[0], recording.imported) == (os.getcwd(), set(map(os.path.realpath, ("m.py", "main.py"))))


def test_where_mounting_is_refused_it_takes_a_copy(home, monkeypatch):
    monkeypatch.setattr(overlay, "layers_for", lambda _: ["/proc"])
    lay_out({"log.csv": "1\n"})
    assert "runs in a copy" in Isolation(Path.cwd()).notice("true", "once")[1]
    assert (record("echo 2 >> log.csv; cat log.csv").printed, Path("log.csv").read_text()) == ("1\n2\n", "1\n")


def test_a_project_that_holds_every_temporary_folder_is_refused(monkeypatch):
    monkeypatch.setattr(Isolation, "_places", ["/"])
    monkeypatch.setenv(NO_OVERLAY_VARIABLE, "1")
    with Checker() as checker, pytest.raises(CheckerError, match="every temporary folder lies there"):
        checker.record("true", {})
