"""The last pass: names what the rules have made up, after the user's own words in the finished code."""

from __future__ import annotations

import ast
import builtins
import keyword
import re
from collections.abc import Iterator
from dataclasses import dataclass

from jaxrewrite.language.library import METADATA
from jaxrewrite.language.names import Function, binds, children, mentions, parameters, walk
from jaxrewrite.language.naming import last_word, singular
from jaxrewrite.language.parsing import expression_tree
from jaxrewrite.language.syntax import Block, changed, definitions_in, literal, map_children, path_of, replace, text
from jaxrewrite.rewriting.finish.context import Context
from jaxrewrite.rewriting.session import Name, Role

_NUMBERED = re.compile(r"(\w+?)_[2-9]")
_VERBS = re.compile(r"^_*((compute|calculate|calc|get|make|build|find|apply|eval(uate)?)_)?")
_LONGEST = 28


def named(context: Context, block: Block) -> Block:
    top = context.function.module.scope
    reserved = {*keyword.kwlist, *dir(builtins), *top.imports, *top.locals}
    ours = set(context.made)
    for made in [entry for entry in context.session.ledger if isinstance(entry, Name)]:
        if not (made.role or _NUMBERED.fullmatch(made.name)) or _is_spelt_as_text(made.name, block):
            continue
        for home in _homes(made.name, block, at_top=context.function is top):
            taken = reserved | mentions(home) | {node.arg for node in walk(home) if isinstance(node, ast.arg)}
            wishes = _Wishes(context, made, block, home, ours).wishes()
            if new := next(
                (one for one in wishes if one == made.name or (one.isidentifier() and one not in taken)), ""
            ):
                ours.add(new)
                block = replace(block, {home: _renamed(home, made.name, new)}.get)
    return block


def _is_spelt_as_text(name: str, block: Block) -> bool:
    """As a keyword, or among static arguments."""
    return any(getattr(n, "value", None) == name or (isinstance(n, ast.keyword) and n.arg == name) for n in walk(block))


def _homes(name: str, block: Block, *, at_top: bool) -> list[Function]:
    """The outermost functions that have it as a variable. What stands beside the user's function keeps its name."""

    def search(node: ast.AST) -> Iterator[Function]:
        if isinstance(node, Function):
            own = binds(node.body) if isinstance(node.body, list) else []
            if name in (*own, *(arg.arg for arg in parameters(node))):
                yield node
                return
        for child in children(node):
            yield from search(child)

    return [] if name in binds(block) and at_top else [home for statement in block for home in search(statement)]


@dataclass
class _Wishes:
    context: Context
    made: Name
    block: Block
    home: Function
    ours: set[str]

    def wishes(self) -> Iterator[str]:
        """Best first."""
        name, word = self.made.name, self.made.source
        match self.made.role:
            case Role.STEP_OF_A_MAP:
                yield from self._for_a_step()
            case Role.ROW:
                index = name.removeprefix(f"{word}_").partition("_")[0]
                one = singular(word) or word
                yield from filter(None, (singular(word), f"{one}_{index}" * (len(index) < 3), f"this_{one}"))
            case Role.TEST:
                yield from (wish.lower() for wish in self._for_a_test(expression_tree(word)) if len(wish) <= _LONGEST)
            case Role.ARM_IF_TRUE | Role.ARM_IF_FALSE:
                ending = "if_true" if self.made.role is Role.ARM_IF_TRUE else "if_false"
                yield from (*(f"{one}_{ending}" for one in self._results() if len(one) < 16), ending)
            case Role.VALUE_OF_AN_ARM if word in self.ours and word.startswith("result"):
                yield from (f"{one}_case" for one in ("first", "second", "third"))
            case Role.VALUE:
                yield from filter(None, [singular(word)] if word else [f"{one}_value" for one in self._sources()[:1]])
                yield from [f"{word}_entry"] * bool(word)
        if numbered := _NUMBERED.fullmatch(name):
            yield numbered[1]
            stem = numbered[1].removeprefix("new_")
            yield from (f"{one}_{stem}" for one in (*self._sources(), *self._results()) if one not in stem)

    def _for_a_step(self) -> Iterator[str]:
        [function] = [one for one in walk(self.home) if isinstance(one, ast.FunctionDef) and one.name == self.made.name]
        calls = (node for node in walk(self.home) if isinstance(node, ast.Call) and node.args)
        held = {self.made.name, *binds(self._users(self.made.name))}
        is_summed = any(last_word(text(one.func)) in ("sum", "prod") and held & mentions(one.args[0]) for one in calls)
        has_inner = any(getattr(node, "attr", getattr(node, "id", "")) in ("vmap", "map") for node in walk(function))
        ending = "row" if has_inner else "term" if is_summed else "at"
        if "arange" not in "".join(map(text, self._users(self.made.name))) and not is_summed:
            yield from (f"per_{arg.arg}" for arg in parameters(function)[:1] if self._is_a_noun(arg.arg))
        telling = (
            word for word in self._results() if 1 < len(word) < 20 and word not in ("out", "res", "result", "output")
        )
        yield from (f"{singular(word) or word}_{ending}" for word in telling)
        yield f"compute_{'one' if ending == 'at' else ending}"

    def _is_a_noun(self, word: str) -> bool:
        return 2 < len(word) < 16 and not re.search(r"^(this|all)_|_\w{1,2}$", word)

    def _statements(self) -> list[ast.stmt]:
        return [node for node in walk(self.home) if isinstance(node, ast.stmt) and not hasattr(node, "body")]

    def _users(self, name: str) -> list[ast.stmt]:
        return [one for one in self._statements() if name in mentions(getattr(one, "value", None) or [])]

    def _values(self) -> list[ast.expr]:
        return [value for one in self._statements() for name, value in definitions_in(one) if name == self.made.name]

    def _is_the_users(self, word: str) -> bool:
        scope = self.context.function
        return word not in self.ours and word not in (scope.receiver, "_") and not scope.qualified(word)

    def _words(self, node: ast.AST) -> Iterator[str]:
        """The user's variables and attributes, but for those that are called."""
        path = path_of(node)
        if path and last_word(path) not in (*METADATA, "T", "at"):
            yield from (
                [last_word(path).strip("_")] if self._is_the_users(re.split(r"\W", path)[0]) or "self." in path else ()
            )
            return
        for child in children(node):
            is_called = child is getattr(node, "func", None)
            yield from self._words(getattr(child, "value", ast.Pass()) if is_called else child)

    def _sources(self) -> list[str]:
        """What it is computed from."""
        return [word for value in self._values() for word in self._words(value)]

    def _results(self) -> list[str]:
        """What it ends up in."""
        found, pending = [], [self.made.name]
        for name in pending:
            for user in self._users(name):
                targets = binds(user) or [_VERBS.sub("", getattr(self.home, "name", ""))]
                found += [one.strip("_") for one in targets if one and self._is_the_users(one)]
                pending += [one for one in binds(user) if one in self.ours and one not in pending]
        return [*found, _VERBS.sub("", self.context.function.word)]

    def _for_a_test(self, test: ast.expr) -> Iterator[str]:
        called = [last_word(text(node.func)) for node in walk(test) if isinstance(node, ast.Call)]
        match test:
            case ast.Compare(_, [_, _], [middle, _]):
                yield from (f"{word}_in_range" for word in list(self._words(middle))[:1])
            case ast.Compare(left, [op], [right]) if type(op) in _RELATIONS:
                relation, size, sign = _RELATIONS[type(op)]
                is_distance = {"abs", "norm"} & {*called} and any(isinstance(node, ast.Sub) for node in walk(left))
                subject, limit = "distance" if is_distance else self._subject(left), last_word(path_of(right) or "")
                yield from [f"{subject}_{relation}_{limit}"] * bool(subject and limit and limit not in self.ours)
                yield from [f"{subject}_{sign if literal(right) == 0 else size}"] * bool(subject)
            case ast.Call() if called[0] in ("any", "all"):
                kinds = [word.removeprefix("is") for word in called if word in ("isnan", "isfinite", "isinf")]
                yield from (f"{called[0]}_{word}" for word in (*kinds, *self._words(test), "hit"))

    def _subject(self, node: ast.expr) -> str:
        """The one word that says what a value is, if there is one."""
        if isinstance(node, ast.Call) and (word := last_word(text(node.func))) not in ("abs", "float", "int"):
            return word
        words = list(self._words(node.value if isinstance(node, ast.Subscript) else node))
        return (singular(words[0]) if isinstance(node, ast.Subscript) else "") or words[0] if len(words) == 1 else ""


_RELATIONS = {
    ast.Gt: ("above", "is_large", "is_positive"),
    ast.GtE: ("reaches", "is_large", "is_nonnegative"),
    ast.Lt: ("below", "is_small", "is_negative"),
    ast.LtE: ("within", "is_small", "is_nonpositive"),
    ast.Eq: ("is", "matches", "is_zero"),
    ast.NotEq: ("is_not", "differs", "is_nonzero"),
}


def _renamed(function: ast.AST, old: str, new: str) -> ast.AST:
    def choose(node: ast.AST) -> ast.AST | None:
        if isinstance(node, ast.Name) and node.id == old:
            return changed(node, id=new)
        if isinstance(node, ast.arg) and node.arg == old:
            return changed(node, arg=new)
        if isinstance(node, ast.FunctionDef) and node.name == old:
            return changed(map_children(node, lambda child: replace(child, choose)), name=new)
        return None

    return map_children(function, lambda child: replace(child, choose))
