"""The check on what real projects hold: databases, data files, subclasses, settings and inputs of one size."""

import socket
import sqlite3
from pathlib import Path

import pytest

from jaxrewrite.verify import CheckSettings, processes


def twice(old):
    return old, old.replace("xs * 2", "xs + xs")


def test_a_database_is_left_alone_and_the_verdict_says_so(check, project):
    with sqlite3.connect(project / "runs.db") as database:
        database.execute("create table runs (total)")
    (project / "ledger.py").write_text(
        f"import sqlite3\ndef log(x):\n    with sqlite3.connect({str(project / 'runs.db')!r}) as db:\n"
        "        db.execute('insert into runs values (1)')\n"
    )
    verdict = check(*twice("from ledger import log\ndef f(xs):\n    log(xs)\n    return xs * 2\n"))
    assert not database.execute("select * from runs").fetchall()
    assert "database" in f"{verdict}{verdict.details()}"
    database.close()


def test_no_connection_is_made(check, project):
    with socket.create_server(("127.0.0.1", 0)) as server:
        (project / "board.py").write_text(
            f"import socket\ndef post(x):\n    socket.socket().connect({server.getsockname()!r})\n"
        )
        verdict = check(*twice("from board import post\ndef f(xs):\n    post(xs)\n    return xs * 2\n"))
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()
    assert "socket" in f"{verdict}{verdict.details()}"


def test_relative_paths_are_read_from_the_project_and_written_elsewhere(check, project):
    (project / "gain.txt").write_text("3")
    (project / "tuning.py").write_text(
        "import ctypes\ndef gain():\n    ctypes.CDLL(None).creat(b'from_compiled_code', 0o600)\n"
        "    return float(open('gain.txt').read())\n"
    )
    old = "from tuning import gain\ndef f(xs):\n    return xs * gain()\n"
    assert check(old, old.replace("xs * gain()", "xs * 3.0")).agreed
    assert not (project / "from_compiled_code").exists()


def test_self_is_built_from_the_subclass_that_the_project_has(check):
    old = """
        class Oven:
            def bake(self, xs):
                return self.heat(xs * 2)
        class Gas(Oven):
            def heat(self, xs):
                return jnp.tanh(xs)
    """
    assert check(*twice(old)).agreed


def test_a_recorded_call_that_cannot_be_shrunk_is_used_whole_under_its_own_settings(checker, check, project, module):
    old = """
        def f(xs):
            assert jax.config.jax_default_prng_impl == "rbg"
            return (xs * 2).reshape(61, 61).sum(0)
    """
    (project / "grid.py").write_text(module(old))
    script = "import jax, grid; jax.config.update('jax_default_prng_impl', 'rbg'); grid.f(jax.numpy.arange(3721.0))"
    recording = checker.record(f'python -c "{script}"', {project / "grid.py": ()})
    verdict = check(*twice(old), recording, path="grid.py")
    assert (verdict.status, verdict.recorded > 0) == ("agreed", True)


def test_calls_from_doctests_are_recorded(checker, project):
    (project / "told.py").write_text('def f(x):\n    """\n    >>> f(2)\n    4\n    """\n    return x * 2\n')
    recording = checker.record("python -m doctest told.py", {project / "told.py": ()})
    assert recording.observations(project / "told.py")["f"].eager_calls == 1


def test_an_active_conda_environment_is_found_if_it_has_jax(tmp_path, monkeypatch):
    python = tmp_path / "conda" / "bin" / "python"
    python.parent.mkdir(parents=True)
    python.touch(0o755)
    monkeypatch.delenv("VIRTUAL_ENV", raising=False)
    monkeypatch.setenv("CONDA_PREFIX", str(tmp_path / "conda"))
    assert Path(processes.interpreter(CheckSettings(root=tmp_path))) != python
    (tmp_path / "conda" / "lib" / "python3.12" / "site-packages" / "jax").mkdir(parents=True)
    assert Path(processes.interpreter(CheckSettings(root=tmp_path))) == python


def test_an_nnx_module_is_built_with_streams_of_keys(check):
    pytest.importorskip("flax.nnx", reason="no Flax yet imports it under jax 0.12.2", exc_type=ImportError)
    old = """
        from flax import nnx
        class Mixer(nnx.Module):
            def __init__(self, rngs):
                self.mix = nnx.Linear(4, 4, rngs=rngs)
            def __call__(self, xs):
                return self.mix(xs * 2)
    """
    assert check(*twice(old)).agreed


@pytest.mark.parametrize(("rate", "status"), [("0.5", "agreed"), ("0.6", "differed")])
def test_a_scripts_loop_that_is_too_long_to_run_is_checked_by_its_step(check, rate, status):
    start, head = "level = jnp.ones(3)\n", "for step in range(10**8):\n"
    helper = f"@jax.jit\ndef advance(level):\n    return jnp.cos(level) * {rate}\n"
    old = f"{start}{head}    level = jnp.cos(level) * 0.5\n"
    assert check(old, f"{start}{helper}{head}    level = advance(level)\n").status == status
