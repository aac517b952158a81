"""Reports what is sure to fail under tracing, and that no other rule has removed."""

from __future__ import annotations

import ast

from jaxrewrite.api import Rewrite, Rule, Site, holds_traced_code, names, syntax


def report(site: Site) -> Rewrite | None:
    if site.required or syntax.is_generated(site.statement) or not holds_traced_code(site.scope.top):
        return None
    own = {site.statement, *names.walk(syntax.header_of(site.statement))}
    is_reported = any(remark.line == site.statement.lineno for remark in site.session.remarks)
    if (
        not is_reported
        and not site.driver.is_turned_off(site, own)
        and (found := next((one for one in site.blockers if one.node in own), None))
    ):
        site.remark(
            RULE.name, "; ".join(filter(None, (f"{found.reason}, so this fails under jit", found.advice))), gain=3
        )
    return None


RULE = Rule(
    name="concrete-no-fix",
    summary="Reports any other code that is sure to fail as the project traces it. There is no fix.",
    explanation="An `assert` on data, a formatted number and a shape that follows the data all need values that jit "
    "does not have. The finding says what to use instead.",
    example="""
        import jax


        @jax.jit
        def share(counts):
            assert counts.sum() > 0
            return counts / counts.sum()
        """,
    statements=(ast.Assign, ast.AugAssign, ast.AnnAssign, ast.Return, ast.Expr, ast.If, ast.For, ast.While, ast.Assert),
    apply=report,
    trigger=lambda node: isinstance(node, ast.stmt),
    traced_only=True,
    priority=99,
)
