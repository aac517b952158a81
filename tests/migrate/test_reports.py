import json
import shutil
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest
from markdown_it import MarkdownIt
from projects import SQUARES, lay_out, read

from jaxrewrite.migrate import markdown, page
from jaxrewrite.migrate.cache import as_json
from jaxrewrite.migrate.migration import Migration
from jaxrewrite.migrate.report import LeftAlone, Report, Rewrite, Run
from jaxrewrite.migrate.suite import SuiteRun
from jaxrewrite.verify import Timing
from jaxrewrite.verify.costs import Line

HOSTILE = "<img src=x onerror=alert(1)> | [link](x) ``` **bold** </details></pre>"
WRITTEN = Rewrite(
    path="pkg/__init__.py",
    cell=None,
    line=6,
    function="squares",
    status="written",
    reason="",
    sites=2,
    rules=("loop-to-vmap",),
    form="vmap",
    verdict="agreed on 9 inputs",
    details="",
    assumptions=(f"`xs` is an array {HOSTILE}",),
    notes=(),
    diff=f"@@ -1,1 +1,1 @@\n-old  # {HOSTILE}{' wide' * 80}\n ```\n+new\n",
    before=Timing(label="original", jitted_time=0.02),
    after=Timing(label="rewritten", jitted_time=0.001),
    device="cpu",
)
UNDONE = replace(WRITTEN, path=HOSTILE, function="cubes", status="undone", reason=HOSTILE, sites=1)
LEFT = LeftAlone(
    path="n.ipynb", cell=2, line=3, function="f", rule="loop-", blocking_line=4, reason="`a | b` prints", advice=HOSTILE
)
REPORT = Report(
    version=1,
    jaxrewrite="0",
    project=HOSTILE,
    runs=(Run(shard=(1, 1), files=3, command=HOSTILE, baseline="5 passed", final="5 passed", stopped=""),),
    rewrites=(WRITTEN, UNDONE),
    refusals=(LEFT,),
    problems=(HOSTILE,),
)
PROGRAM = SuiteRun(0, seconds=10.0, cpu_seconds=10.0, printed="loss 0.5\n")
CALLBACKS = dict.fromkeys(("progress", "say", "warn"), print)


def test_json_round_trips(run):
    lay_out({"r.json": as_json(REPORT)})
    assert Report.read("r.json") == REPORT


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("{", "r.json:1: is not valid JSON"),
        ("[]", "is not a report"),
        ('{"version": 2}', "is a report of version 2"),
        (json.dumps({**json.loads(as_json(REPORT)), "rewrites": [{}]}), "is not a report"),
    ],
    ids=range(4),
)
def test_a_bad_report_is_explained(run, content, cause):
    lay_out({"r.json": content})
    done = run("report", "r.json")
    assert done.status == 2
    assert cause in done.err


def test_markdown_keeps_users_text_as_text():
    html = MarkdownIt("commonmark").enable("table").render(markdown.render(REPORT))
    assert not any(tag in html for tag in ("<img", "<a ", "<strong>bold"))
    assert html.count("</details>") == 2
    assert "<td><code>a | b</code> prints (line 4)</td>" in html
    assert "jitted call 20x faster" in html


def test_markdown_fits_a_pull_request():
    text = markdown.render(replace(REPORT, rewrites=(WRITTEN,) * 200))
    assert len(text) < 65_536
    assert text.count("<details>") == text.count("\n</details>\n") > 10
    assert "does not fit" in text


@pytest.mark.parametrize(
    ("after", "headline"),
    [
        (replace(PROGRAM, seconds=2.7, cpu_seconds=2.7), "3.7 times as fast, same output"),
        (replace(PROGRAM, seconds=9.9), "2 sites rewritten, about as fast, same output"),
        (SuiteRun(0, passed=("a", "b")), "2 sites rewritten, same tests passing (2)"),
    ],
)
def test_the_headline_is_the_result(after, headline):
    candidate = SimpleNamespace(findings=[1, 2])
    result = SimpleNamespace(accepted=[SimpleNamespace(candidate=candidate)], outcomes=(), roots=(), shared=())
    result.refusals = result.advisories = ()
    migration = Migration(root=Path("p"), state=Path(), settings=None, policy=None, command="c", **CALLBACKS)
    migration.results, migration.written, migration.final = [result], True, after
    migration.baseline = after if after.passed else PROGRAM
    assert f"<h1>{headline}</h1>" in page.render(Report.of(migration, 1, (1, 1), ()))


def test_undo_corrects_the_reports(run, judge):
    lay_out({"a.py": SQUARES, "b.py": SQUARES})
    assert run("migrate", "--write", *(f"--report={name}" for name in ("r.html", "r.json", "mine.md"))).status == 0
    assert "<h1>2 sites rewritten</h1>" in read("r.html")
    lay_out({"mine.md": "edited"})
    assert run("migrate", "--undo").status == 0
    assert "<h1>Undone: the files are as they were</h1>" in read("r.html") and "ewritten" not in read("r.html")
    assert (Report.read("r.json").tally, read("mine.md")) == ({"undone": 2}, "edited")


def test_a_file_that_undo_leaves_is_still_reported_as_rewritten(run, judge):
    lay_out({"a.py": SQUARES, "b.py": SQUARES})
    run("migrate", "--write")
    lay_out({"b.py": read("b.py") + "# mine\n"})
    assert run("migrate", "--undo").status == 1
    report = Report.read(".jaxrewrite_cache/report.json")
    assert (report.headline, report.tally) == ("Undone, but for 1 site", {"written": 1, "undone": 1})


OVERLAPS = """() => {
    const boxes = [], walker = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT);
    while (walker.nextNode()) {
        const node = walker.currentNode, range = document.createRange();
        range.selectNodeContents(node);
        if (node.data.trim() && !node.parentElement.closest(".diff"))  // A diff scrolls by itself.
            for (const box of range.getClientRects()) boxes.push({node, box, text: node.data});
    }
    for (const node of document.querySelectorAll(".bar, .diff"))
        boxes.push({node, box: node.getBoundingClientRect(), text: node.className});
    const meet = (a, b) => Math.min(a.right, b.right) - Math.max(a.left, b.left) > 1
        && Math.min(a.bottom, b.bottom) - Math.max(a.top, b.top) > 1;
    const frame = node => node.parentElement.closest("details, main").getBoundingClientRect();
    const isCut = ({node, box}) => box.right > frame(node).right;
    return [
        ...boxes.filter(isCut).map(one => `cut off: ${one.text}`),
        ...boxes.flatMap((a, k) => boxes.slice(k + 1).filter(b => a.node != b.node && meet(a.box, b.box))
            .map(b => `${a.text} / ${b.text}`)),
    ];
}"""


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium on PATH")
def test_the_page_in_a_browser(tmp_path):
    playwright = pytest.importorskip("playwright.sync_api")
    long = "experiments/reservoir_computing/train_echo_state_network.py"
    lines = tuple(
        Line(path=long, line=1200, function="EchoStateNetwork.harvest_states", kind=kind, seconds=seconds)
        for kind, seconds in (("eager", 1234.5), ("recompile", 300.0), ("compile", 0.2))
    )
    run = replace(REPORT.runs[0], result="3.7 times as fast, same output", lines_before=lines, lines_after=lines[2:])
    timed = replace(WRITTEN, before=Timing(label="", trace_size=123456, compile_time=100.0, jitted_time=123.0))
    report = replace(REPORT, runs=(run,), rewrites=(timed, UNDONE), refusals=(replace(LEFT, path=long),))
    file = tmp_path / "report.html"
    file.write_text(page.render(report), "utf-8")
    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=shutil.which("chromium"))
        tab = browser.new_page()
        requests = []
        tab.on("request", lambda request: requests.append(request.url))
        tab.goto(file.as_uri())
        for width in (400, 1280):
            tab.set_viewport_size({"width": width, "height": 700})
            assert tab.evaluate(OVERLAPS) == []
            assert tab.evaluate("document.documentElement.scrollWidth") <= width
        assert tab.inner_text("h1") == "3.7 times as fast, same output"
        assert tab.inner_text("#summary") == "Sites in 3 files: 2 rewritten, 1 undone, 1 left alone."
        assert "outside jax.jit" in tab.inner_text(".legend") and "paid once" in tab.inner_text(".times")
        assert HOSTILE in tab.inner_text("details.written .removed")
        assert (tab.locator("img").count(), requests) == (0, [file.as_uri()])
        tab.get_by_label("Rewritten").uncheck()
        assert (tab.is_visible("details.written"), tab.is_visible("details.undone")) == (False, True)
        browser.close()
