import json
import shutil
from dataclasses import replace

import pytest
from markdown_it import MarkdownIt
from projects import lay_out

from jaxrewrite.migrate import markdown, page
from jaxrewrite.migrate.cache import as_json
from jaxrewrite.migrate.report import LeftAlone, Report, Rewrite, Run
from jaxrewrite.verify import Timing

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


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium on PATH")
def test_the_page_in_a_browser(tmp_path):
    playwright = pytest.importorskip("playwright.sync_api")
    file = tmp_path / "report.html"
    file.write_text(page.render(REPORT), "utf-8")
    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=shutil.which("chromium"))
        tab = browser.new_page(viewport={"width": 380, "height": 700})
        requests = []
        tab.on("request", lambda request: requests.append(request.url))
        tab.goto(file.as_uri())
        assert tab.inner_text("#summary") == "Sites in 3 files: 2 rewritten, 1 undone, 1 left alone."
        assert HOSTILE in tab.inner_text("details.written .removed")
        assert (tab.locator("img").count(), requests) == (0, [file.as_uri()])
        assert tab.evaluate("document.documentElement.scrollWidth") <= 380
        tab.get_by_label("Rewritten").uncheck()
        assert (tab.is_visible("details.written"), tab.is_visible("details.undone")) == (False, True)
        browser.close()
