"""From the samples of a run to its tree, its spots and its page."""

import shutil
from pathlib import Path

import pytest

from jaxrewrite.model import Options
from jaxrewrite.pipeline.remedies import Remedies
from jaxrewrite.pipeline.rewriter import Rewriter
from jaxrewrite.profiling import page, rows
from jaxrewrite.profiling.spots import spots_in
from jaxrewrite.profiling.tree import Tree
from jaxrewrite.runner.messages import Profile, Spent
from jaxrewrite.source import read_document
from jaxrewrite.verify import Checker
from jaxrewrite.verify.costs import Ledger

PROGRAM = """\
import jax.numpy as jnp


def squares(xs):
    out = jnp.zeros(xs.shape[0])
    for i in range(xs.shape[0]):
        out = out.at[i].set(
            xs[i] ** 2
        )
    return out


def shout(xs):
    for i in range(xs.shape[0]):
        xs = xs.at[i].set(xs[i] + len(open("</script><b id=bold>").read()))
    return xs


for epoch in range(9):
    last = float(squares(jnp.ones(90)).sum())
shout(jnp.ones(90))
"""


@pytest.fixture
def profiled(tmp_path, monkeypatch):
    def spent(kind, seconds, *lines, **more):
        return Spent(tuple((str(tmp_path / "main.py"), line) for line in lines), kind, seconds, **more)

    monkeypatch.chdir(tmp_path)
    Path("main.py").write_bytes(b"\xef\xbb\xbf" + PROGRAM.replace("\n", "\r\n").encode())
    samples = (
        spent("import", 1.0, 1),
        spent("dispatch", 3.0, 20, 7),
        spent("dispatch", 1.0, 20, 8),
        spent("first use", 0.1, 20, 5),
        spent("compiled", 1.5, 20),
        spent("dispatch", 2.0, 21, 15),
        spent("other", 0.4, 21, 15),
    )
    tree = Tree(Ledger([Profile(samples, 0.25, 9.0, 100.0)], {}), 10.0)
    with Checker() as checker:
        proposals = Rewriter(checker).proposed([(read_document("main.py"), Options())])
    remedies = Remedies(proposals, tree.ledger, allows_unsafe=False)
    return tree, remedies, spots_in(tree, remedies)


def test_a_loop_holds_what_it_calls_and_the_parts_add_up(profiled):
    shown = [
        (row.branches + (row.node.statement.where if row.node.statement else row.node.heading), round(row.seconds, 2))
        for row in rows.rows_of(profiled[0])
    ]
    assert shown[:4] == [("main.py:19-20", 4.1), ("└ main.py:20", 4.1), (" └ main.py:6-9", 4.0), ("  └ main.py:7", 4.0)]
    outermost = {name: seconds for name, seconds in shown if name[0] not in " └├│"}
    assert (outermost["imports"], outermost["waiting on compiled code"], outermost["other Python"]) == (1.0, 1.5, 0.4)
    assert sum(outermost.values()) == pytest.approx(10.0)


def test_each_spot_has_its_fix_or_the_reason_and_advice(profiled):
    fixed, left, waiting = profiled[2]
    assert (fixed.statement.where, fixed.remedy.rules, fixed.advice) == ("main.py:6-9", ("loop-to-slices",), "")
    assert "-    for i in range(xs.shape[0]):" in fixed.remedy.diff
    assert (left.statement.where, left.remedy.rules, "`open`" in left.remedy.reason) == ("main.py:14-15", (), True)
    assert left.advice and (waiting.kind, waiting.remedy.rules) == ("compiled", ())


def test_the_list_of_lines_has_its_released_keys(profiled):
    first = rows.lines_as_data(*profiled[:2])[0]
    released = [first[key] for key in ("path", "line", "function", "kind", "seconds", "rules")]
    assert released == ["main.py", 7, "squares", "eager", 3.0, ("loop-to-slices",)] and first["cause"]


def test_processes_that_run_at_once_share_the_time_of_the_parent_that_waits():
    parent = Profile((Spent((), "import", 1.0), Spent((), "idle", 2.0)), 0, 1, 1, False, dict.fromkeys(range(10), 0.1))
    child = Profile((Spent((), "other", 2.0, is_aside=True),), 0, 2, 1, True, dict.fromkeys(range(10, 30), 0.1))
    tree = Tree(Ledger([parent, child, child, child], {}), 3.0)
    seconds = {node.heading: round(node.seconds, 6) for node in tree.root.children if node.seconds > 1e-6}
    assert seconds == {"other Python": 2.0, "imports": 1.0}


def test_the_page_keeps_the_users_text_as_text(profiled):
    html = page.render("python <i>main</i>.py", profiled[0], profiled[2])
    assert "<b id=bold>" not in html and "<i>main" not in html and "&lt;b id=bold&gt;" in html


@pytest.mark.slow
def test_a_box_of_the_flame_graph_leads_to_its_line_with_no_network(profiled):
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs chromium")
    from playwright.sync_api import sync_playwright

    Path("page.html").write_text(page.render("python main.py", profiled[0], profiled[2]), "utf-8")
    address, requests, errors = Path("page.html").absolute().as_uri(), [], []
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=chromium) as browser:
        tab = browser.new_page(viewport={"width": 1500, "height": 900})
        tab.on("request", lambda request: requests.append(request.url))
        tab.on("pageerror", lambda error: errors.append(error))
        tab.goto(address)
        tab.locator("g.slice", has_text="main.py:15").first.click(force=True)
        assert "</script><b id=bold>" in tab.locator("#source .chosen", has_text="open").inner_text()
        assert (tab.locator("#bold").count(), requests, errors) == (0, [address], [])
