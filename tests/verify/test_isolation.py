"""What the user's code may do to a worker, and what the check must not do to the user's project."""

import subprocess
import sys
import threading

import jax
import psutil
import pytest

from jaxrewrite.model import SourceError
from jaxrewrite.verify import Checker, CheckerError, CheckSettings

OLD = "def f(xs):\n    return xs * 2\n"
NEW = "def f(xs):\n    return xs + xs\n"


def test_importing_the_checker_does_not_import_jax():
    code = "import sys, jaxrewrite.verify.verdicts, jaxrewrite.verify.measuring; sys.exit('jax' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


def test_top_level_work_is_not_run(check, project):
    (project / "helpers.py").write_text("BIAS = 1\nopen('from_helpers', 'w').close()\n")
    script = """
        from helpers import BIAS
        weights = np.load("weights.npy")
        def f(xs):
            return xs * 2 + weights + BIAS
        open("from_top_level", "w").close()
        if __name__ == "__main__":
            open("from_main", "w").close()
    """
    verdict = check(script, script.replace("xs * 2", "xs + xs"))
    assert verdict.agreed
    assert "`weights` were generated" in verdict.details()
    assert not list(project.glob("from_*"))


def test_checked_code_cannot_overwrite_the_projects_files(check, project):
    (project / "store.py").write_text("def keep(xs):\n    open('results.txt', 'w').write(str(xs))\n")
    (project / "results.txt").write_text("precious")
    old = "from store import keep\ndef f(xs):\n    keep(xs)\n    return xs * 2\n"
    assert check(old, old.replace("xs * 2", "xs + xs")).agreed
    assert (project / "results.txt").read_text() == "precious"


def test_a_notebooks_virtual_module(check):
    old = "xs = jnp.linspace(0, 1, 5000)\npass\ntotal = 0.0\nfor x in xs:\n    total += x\npass\nprint(total)\n"
    new = old.replace("total = 0.0\nfor x in xs:\n    total += x", "total = xs.sum()")
    assert check(old, new, path="my notes.ipynb").agreed
    assert check(old, new.replace("xs.sum()", "xs[1:].sum()"), path="my notes.ipynb").status == "differed"


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        ("raise RuntimeError('no')", "raises when the module is imported"),
        ("import sys; sys.exit(1)", "exits when the module is imported"),
        ("while True: pass", "hangs"),
        ("from missing_package import jnp as scale", "No module named 'missing_package'"),
    ],
)
def test_a_module_that_cannot_be_imported(check, line, reason):
    old = f"{line}\ndef f(xs):\n    return xs * 2 * scale\n" + "scale = 1\n" * ("scale" not in line)
    verdict = check(old, old.replace("* 2", "* 2.0"))
    assert verdict.status == "unchecked"
    assert reason in verdict.reason


@pytest.mark.parametrize(
    ("statement", "status", "reason"),
    [
        ("raise SystemExit(4)", "differed", "SystemExit"),
        ("[print('x' * 999) for _ in iter(int, 1)]", "differed", "prints without end"),
        ("__import__('os').abort()", "unchecked", "crashes the interpreter"),
    ],
)
def test_trouble_costs_one_verdict(check, statement, status, reason):
    verdict = check(OLD, f"def f(xs):\n    {statement}\n")
    assert (verdict.status, reason in verdict.reason) == (status, True), verdict
    assert check(OLD, NEW).agreed


@pytest.mark.slow
def test_limits_on_time_and_memory(tmp_path, module):
    hang = "def f(xs):\n    return jax.lax.while_loop(lambda v: v.sum() > 0, jnp.abs, xs)\n"
    greedy = "def f(xs):\n    hoard = np.ones(10**8)\n    while True: pass\n"
    with Checker(CheckSettings(root=tmp_path, time_limit=30, memory_limit_mb=700, device="cpu")) as checker:
        assert "does not finish" in checker.check("m.py", module(OLD), module(hang)).reason
        assert "more than 700 MB" in checker.check("m.py", module(OLD), module(greedy)).reason
        assert checker.check("m.py", module(OLD), module(NEW)).agreed


def test_cancelling_ends_a_check_and_leaves_no_process(tmp_path, module):
    before = set(psutil.Process().children(recursive=True))
    with Checker(CheckSettings(root=tmp_path)) as checker:
        done = threading.Event()
        threading.Thread(target=lambda: [checker.cancel() for _ in iter(lambda: done.wait(0.3), True)]).start()
        verdict = checker.check("m.py", module(OLD), module("def f(xs):\n    while True: pass\n"))
        done.set()
    assert str(verdict) == "unchecked: the check was cancelled"
    assert set(psutil.Process().children(recursive=True)) <= before


def test_each_device_is_checked(tmp_path, module, monkeypatch):
    monkeypatch.setenv("XLA_FLAGS", "--xla_force_host_platform_device_count=2")
    only_on_first = "def f(xs):\n    return xs * (2 + jnp.zeros(()).device.id)\n"
    with Checker(CheckSettings(root=tmp_path, device="cpu:0,cpu:1")) as checker:
        verdict = checker.check(
            "m.py",
            module(OLD),
            module(only_on_first.replace("jnp.zeros(())", "jax.ensure_compile_time_eval()(lambda: jnp.zeros(()))()")),
        )
    assert verdict.devices == ("cpu", "cpu:1")
    assert verdict.reason.startswith("on cpu:1, result")


def has_gpu():
    return jax.default_backend() == "gpu"


def test_a_missing_gpu_or_interpreter_is_an_error(tmp_path, module):
    settings = {"no Python interpreter": {"python": "nowhere/python"}} | (
        {} if has_gpu() else {"no device 'gpu'": {"device": "gpu"}}
    )
    for message, fields in settings.items():
        with Checker(CheckSettings(root=tmp_path, **fields)) as checker, pytest.raises(CheckerError, match=message):
            checker.check("m.py", module(OLD), module(NEW))


@pytest.mark.gpu
def test_tf32_is_allowed_for_only_if_the_original_is_as_sensitive(tmp_path, module):
    if not has_gpu():
        pytest.skip("needs a GPU")
    exact = "def f(a, b):\n    return (a[:, :, None] * b[None, :, :]).sum(1)\n"
    precise = "def f(a, b):\n    return jnp.matmul(a, b, precision='highest')\n"
    with Checker(CheckSettings(root=tmp_path, device="gpu")) as checker:
        assert checker.check("m.py", module(exact), module(precise)).agreed
        rounded = module("def f(a, b):\n    return a @ b @ b.T\n")
        assert checker.check("m.py", rounded, module("def f(a, b):\n    return a @ (b @ b.T)\n")).agreed


def test_comparing_files(checker, tmp_path, module):
    old, new = tmp_path / "old.py", tmp_path / "new.py"
    old.write_text(module("K = 2\ndef f(xs):\n    return xs * K\n"))
    new.write_text(module("K = 3\ndef f(xs):\n    return xs * K\n"))
    assert checker.compare(old, new).status == checker.compare(old, new, "f").status == "differed"
    with pytest.raises(CheckerError, match="no function g; it has f"):
        checker.compare(old, new, "g")
    new.write_text("def f(:\n")
    with pytest.raises(SourceError, match=r"new\.py:1"):
        checker.compare(old, new)
