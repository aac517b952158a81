"""Whether a test of a function's arguments looks at data, which callers will trace, or at a setting."""

from __future__ import annotations

import ast

from jaxrewrite.api import (
    Facts,
    Named,
    Site,
    Stage,
    Value,
    classes_of,
    is_traced,
    names,
    static_parameters_of,
    syntax,
    tests_arrays,
    value_paths,
)

ORDERINGS = (ast.Lt, ast.LtE, ast.Gt, ast.GtE)
SETTINGS_STAY = "arguments tested in Python"


def on_data(site: Site, test: ast.expr, facts: Facts) -> bool:
    """Whether a test is one to rewrite: traced, or a comparison of arguments that look like data."""
    value = facts.value(test)
    if value.kind in ("list", "tuple", "dict", "str", "none"):
        return False
    if _is_a_traced_flag(site, test, facts):
        return True
    if value.stage != Stage.OPEN or syntax.is_generated(test):
        return value.traced and not (value.doubtful and site.options.quiet and not site.required)
    written = _written_out(site, test)
    compares = [node for node in names.walk(written) if isinstance(node, ast.Compare)]
    if not compares or not all(_compares_numbers(node, facts) for node in compares):
        return False
    if all(isinstance(node.ops[0], ORDERINGS) for node in compares) and looks_like_data(site, written, facts):
        return True
    candidates = _arguments(site, written, facts)
    return (any(map(Named.CHOICE.fits, candidates)) or (bool(candidates) and is_meant_for_jit(site))) and _widens(site)


def _is_a_traced_flag(site: Site, test: ast.expr, facts: Facts) -> bool:
    """A parameter of a function that is to be jitted, which need not be static, and is not there to be None."""
    name, scope = syntax.text(test.operand if isinstance(test, ast.UnaryOp) else test), site.scope
    if not scope.is_entry or name not in scope.parameters or name in static_parameters_of(scope):
        return False
    return (
        isinstance(getattr(scope.defaults.get(name), "value", None), bool)
        or facts.value(syntax.load(name)).dtype == "bool"
    )


def looks_like_data(site: Site, node: ast.expr, facts: Facts) -> bool:
    """Whether it reads an argument that may be a float and is not named like a counter."""
    found = _arguments(site, node, facts)
    return bool(found) and all(v.dtype in (None, "float") and not Named.COUNTER.fits(name) for name, v in found.items())


def is_meant_for_jit(site: Site) -> bool:
    """Whether the function has a test of arrays. Fixing only that would leave it failing on its other arguments."""
    return not site.place.loops and not site.options.quiet and tests_arrays(site.scope)


def keeps_python_values(site: Site) -> bool:
    """Whether a branch on arguments should stay if all that it computes may be Python numbers."""
    return not (is_meant_for_jit(site) and _widens(site))


def _widens(site: Site) -> bool:
    return not site.prefers(SETTINGS_STAY)


def _written_out(site: Site, test: ast.expr) -> ast.expr:
    """With each variable that only ever holds one comparison replaced by that."""
    stored: dict[str, list[ast.expr]] = {}
    for node in site.scope.nodes:
        for name, value in syntax.definitions_in(node) if isinstance(node, ast.stmt) else ():
            stored.setdefault(name, []).append(value)
    tests = {n: v[0] for n, v in stored.items() if len(v) == 1 and isinstance(v[0], ast.Compare | ast.BoolOp)}
    result: ast.expr = syntax.substitute(test, tests)
    return result


def _compares_numbers(node: ast.Compare, facts: Facts) -> bool:
    if isinstance(node.ops[0], ast.Is | ast.IsNot):
        return False
    parts = [node.left, *node.comparators]
    if isinstance(node.ops[0], ast.In | ast.NotIn):
        if not isinstance(parts[-1], ast.Tuple | ast.List | ast.Set):
            return False
        parts = [node.left, *parts[-1].elts]
    values = [facts.value(part) for part in parts]
    known = isinstance(node.ops[0], ORDERINGS) or any(value.numeric and value.dtype != "bool" for value in values)
    return known and all(value.numeric or value.kind == "unknown" for value in values)


def _arguments(site: Site, node: ast.expr, facts: Facts) -> dict[str, Value]:
    """The variables in it that may be data. There are none if it reads one that is named like a setting."""
    if site.options.quiet and not is_traced(site.scope):
        return {}
    elements = [part.value for part in names.walk(node) if isinstance(part, ast.Subscript) and not syntax.path_of(part)]
    paths = {*value_paths(node, facts), *(path for part in elements for path in value_paths(part, facts))}
    found = {path: value for path in paths if (value := facts.bound.get(path)) and value.stage == Stage.OPEN}
    fields = _fields(site, node, facts)
    if any(map(Named.SETTING.fits, (*found, *fields))):
        return {}
    found = {path: value for path, value in found.items() if path != site.scope.receiver}
    return fields | {
        path: value for path, value in found.items() if path.isidentifier() and path not in site.scope.defaults
    }


def _fields(site: Site, node: ast.expr, facts: Facts) -> dict[str, Value]:
    """By their last word, the attributes of a pytree that a function which is to be jitted is a method of."""
    scope = site.scope
    if not (scope.is_entry and scope.owner and classes_of(scope.project).is_tree(scope.owner)):
        return {}
    own = (part for part in names.walk(node) if isinstance(part, ast.Attribute))
    read = {part.attr: facts.value(part) for part in own if syntax.path_of(part.value) == scope.receiver}
    return {word: value for word, value in read.items() if value.stage != Stage.STATIC}
