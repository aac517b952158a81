"""Parsing, also of syntax that is newer than the running Python."""

from __future__ import annotations

import ast
import re
import symtable
import threading
import warnings

from jaxrewrite.model import SourceError

NEWER = "_newer_syntax_"
"""Stands for an expression that this Python cannot parse."""
MAX_CHARACTERS = 5_000_000
_PARSING = threading.RLock()


def split_lines(source: str) -> list[str]:
    """With their ends. Unlike `str.splitlines`, it breaks only where Python's parser does."""
    return re.findall(r"[^\r\n]*(?:\r\n|\r|\n)|[^\r\n]+", source)


def parse(source: str, path: str) -> ast.Module:
    if len(source) > MAX_CHARACTERS:
        raise SourceError(path, f"the file is longer than the limit of {MAX_CHARACTERS:,} characters")
    try:
        return _parse(source)
    except SyntaxError as error:
        try:
            return _parse(_without_newer_syntax(source))
        except (SyntaxError, ValueError, RecursionError):
            raise SourceError(path, f"syntax error: {error.msg}", error.lineno) from None
    except (RecursionError, MemoryError):
        raise SourceError(path, "the code is nested too deeply to parse") from None
    except ValueError as error:
        raise SourceError(path, str(error)) from None


def check_syntax(source: str, path: str) -> None:
    """Raise what `parse` would. Most text passes without the cost of building a tree."""
    try:
        if len(source) <= MAX_CHARACTERS:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                symtable.symtable(source, "<source>", "exec")
            return
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        pass
    parse(source, path)


def _parse(source: str) -> ast.Module:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return module_tree(source)


def module_tree(source: str) -> ast.Module:
    """`ast.parse`, for any thread. In early Python 3.11 and 3.12, two parses at once can raise SystemError."""
    with _PARSING:
        return ast.parse(source)


def expression_tree(source: str) -> ast.expr:
    with _PARSING:
        return ast.parse(source, mode="eval").body


def _without_newer_syntax(source: str) -> str:
    """The same lines, with type parameters and what else only libcst can read taken out."""
    if not re.search(r"\b(def|class|type)\s+\w+\s*\[|\btype\s+\w+\s*=|\b[rR]?[fFtT][rR]?['\"]|\bexcept\b.*,", source):
        raise ValueError("nothing in it is newer")
    import libcst as cst

    try:
        module = cst.parse_module(source)
    except cst.ParserSyntaxError as error:
        raise ValueError(str(error)) from None

    def breaks(node: cst.CSTNode | None) -> str:
        return "\n" * (len(split_lines(module.code_for_node(node) + "x")) - 1) if node else ""

    def stand_in(node: cst.CSTNode) -> cst.BaseExpression:
        names = {word for word in re.findall(r"[^\W\d]\w*", module.code_for_node(node)) if _is_name(word)}
        return cst.parse_expression(f"{NEWER}({', '.join(sorted(names))}{breaks(node)})")

    class Older(cst.CSTTransformer):
        def on_leave(self, original_node, updated_node):  # type: ignore[no-untyped-def]
            node = updated_node
            if isinstance(node, cst.FunctionDef | cst.ClassDef) and node.type_parameters:
                gap = cst.SimpleWhitespace(breaks(node.type_parameters).replace("\n", "\\\n"))
                return node.with_changes(type_parameters=None, whitespace_after_name=gap)
            if isinstance(node, cst.TypeAlias):
                return cst.Assign([cst.AssignTarget(node.name)], stand_in(node), node.semicolon)
            if isinstance(node, cst.ExceptHandler) and isinstance(node.type, cst.Tuple) and not node.type.lpar:
                return node.with_changes(type=node.type.with_changes(lpar=[cst.LeftParen()], rpar=[cst.RightParen()]))
            if isinstance(node, cst.FormattedString | cst.TemplatedString | cst.ConcatenatedString):
                code = module.code_for_node(node)
                try:
                    if NEWER not in code:
                        _parse(f"({code})")
                        return node
                except SyntaxError:
                    pass
                return stand_in(original_node)
            return node

    return module.visit(Older()).code


def _is_name(word: str) -> bool:
    import keyword

    return word.isidentifier() and not keyword.iskeyword(word)
