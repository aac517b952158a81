"""The manual cannot drift: its list of rules is made from the fixtures, and its example of a rule is built and run."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from jaxrewrite import rewriting

ROOT = Path(__file__).parents[2]
INTRODUCTION = """\
# Rules

`jaxrewrite explain RULE` prints a rule with an example. `--select` and `--ignore` take these names or their prefixes.
This page is generated from the rules and from `fixtures/`, which holds more examples.
"""


def block(source):
    """Without the imports, the options and the calls that test it."""
    code = re.sub(r"^(import|from|# options).*\n", "", source.partition("def calls()")[0], flags=re.MULTILINE)
    return f"```python\n{code.strip()}\n```"


def section(rule):
    fixtures = sorted((ROOT / "fixtures" / rule.name).glob("*.before.py"))
    before, after = rule.before, rule.after
    if fixtures:
        before, after = (
            Path(str(fixtures[0]).replace(".before.", half)).read_text() for half in (".before.", ".after.")
        )
    parts = [f"## {rule.name}", f"{rule.summary} {rule.explanation}", block(before)]
    return "\n\n".join([*parts, "becomes", block(after)] if after != before else parts) + "\n"


def test_the_page_of_rules_is_current():
    page, text = ROOT / "docs" / "rules.md", "\n".join([INTRODUCTION, *map(section, rewriting.rules().values())])
    if os.environ.get("UPDATE_FIXTURES"):
        page.write_text(text)
    assert page.read_text() == text


def test_every_link_in_the_manual_leads_somewhere():
    for page in (ROOT / "README.md", *(ROOT / "docs").glob("*.md")):
        for target in re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"


@pytest.mark.slow
def test_a_rule_from_a_separate_package(tmp_path):
    guide = (ROOT / "docs" / "architecture.md").read_text().partition("## Adding a rule")[2]
    package, installed = tmp_path / "package", tmp_path / "installed"
    package.mkdir()
    for name, language in (("norm_rule.py", "python"), ("pyproject.toml", "toml")):
        (package / name).write_text(re.search(rf"```{language}\n(.*?)```", guide, re.DOTALL)[1])
    subprocess.run([sys.executable, "-m", "pip", "install", "--quiet", "--target", installed, package], check=True)
    module = tmp_path / "lengths.py"
    module.write_text("import jax.numpy as np\n\n\ndef length(v):\n    return np.sqrt(np.sum(v * v))\n")

    def run(*args):
        command, environment = [sys.executable, "-m", "jaxrewrite", *args], os.environ | {"PYTHONPATH": str(installed)}
        return subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, check=True)

    assert "jnp.linalg.norm(v)" in run("explain", "eager-norm").stdout
    assert "agreed" in run("rewrite", "--write", "lengths.py").stderr
    assert module.read_text().endswith("return np.linalg.norm(v)\n")
