"""What was found and what is offered, in a notebook's words and at the lines that its user sees."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace

from jaxrewrite.ipython.cells import Cell
from jaxrewrite.ipython.failure import about_truth
from jaxrewrite.ipython.live import Answer
from jaxrewrite.ipython.notebook import FILE, LATER, LiveNotebook
from jaxrewrite.ipython.offer import Offer, Part, changed_parts
from jaxrewrite.ipython.view import Paragraph, numbered_diff
from jaxrewrite.pipeline import timing, wording
from jaxrewrite.pipeline.outcomes import Outcome
from jaxrewrite.runner.watching import MODULE
from jaxrewrite.source import split_lines

_GLOSSARY = {
    f"`{MODULE}`": "the cell",
    MODULE: "the cell",
    "the top-level code": "the cell",
    "the command": "the cell",
    "the project": "the notebook",
    "the module": "the notebook",
    "the script": "the notebook",
    "--unsafe": "`--unsafe`",
}
"""The engine and the check speak of programs in files."""
_FILE = rf"(?:\S*/)?{re.escape(FILE)}"
_TO_TRANSLATE = re.compile(
    rf"(?P<term>{'|'.join(map(re.escape, _GLOSSARY))})|(?P<later>`\['{LATER}'[^`]*`)|`[^`]*`"
    rf"|(?:{_FILE}:|\bline )(?P<line>\d+)(?: of {_FILE})?|(?P<file>{_FILE})"
)
_GIVE_INPUTS = "Add a call to the cell, with arguments that get there."


def place_in(cell: Cell, line: int) -> str:
    """`line` is the number that the user sees."""
    return f"line {line}" + (f" of In [{cell.number}]" if cell.number else "")


def listed(names: Iterable[str]) -> str:
    *first, last = (f"`{name}`" for name in names)
    return f"{', '.join(first)} and {last}" if first else last


class Account:
    def __init__(self, notebook: LiveNotebook, answer: Answer) -> None:
        self._notebook, self._stop, self._result = notebook, answer.stop, answer.result
        self.offer = Offer(notebook, answer.result) if answer.result.accepted else None

    def findings(self) -> list[Paragraph]:
        result = self._result
        found = [paragraph for outcome in result.outcomes for paragraph in self._outcome(outcome)]
        found += self._left_alone()
        for verdict in result.roots:
            sentence = wording.about_root(verdict, written=False)
            found.append(("good" if verdict.status == "runs" else "bad", self._in_its_words(sentence)))
        return found

    def caveats(self) -> Iterator[Paragraph]:
        notebook, stop = self._notebook, self._stop
        for name in sorted(notebook.needed & notebook.held.keys()):
            if why := notebook.definitions.why_not(name):
                yield "plain", f"`{name}` is used as it is, since {why}."
        for name, why in notebook.stand_ins.uncopied.items():
            yield "bad", f"`{name}` cannot be copied for the check: {why}"
        if stop:
            piece, line = notebook.place(stop.line)
            if stop.is_of_truth and piece.cell:
                yield "bad", f"At {self._place(stop.line)}, {about_truth(piece.cell, line - piece.cell.first_line + 1)}"
            else:
                yield "bad", f"On copies of your variables, {self._place(stop.line)} raises {stop.error}"

    def about_the_offer(self, offer: Offer) -> Iterator[Paragraph]:
        if offer.repeated:
            yield "heading", "Also in the new cell, so that the new code is used"
            yield "diff", "".join(map(_diff, offer.repeated))
        if offer.dropped:
            yield "plain", f"Not kept for later cells: {listed(offer.dropped)}."
        lengths = self._notebook.stand_ins.lengths.items()
        if equal := ", ".join(f"`{name}.shape[{axis}] == {other}`" for (name, axis), other in lengths):
            yield "plain", f"The new code may rely on {equal}, as the arrays were made."
        for name, old in offer.left_behind():
            yield "bad", f"`{name}` will still hold the old {listed(old)}. Make it again to use the new code."

    def _outcome(self, outcome: Outcome) -> Iterator[Paragraph]:
        function = "the cell" if outcome.function == MODULE else f"`{outcome.function}`"
        yield "heading", f"{', '.join(outcome.rules)} in {function}, at {self._place(outcome.line)}"
        yield "diff", "".join(map(_diff, changed_parts(self._notebook, self._result, [outcome])))
        yield "good" if outcome.accepted else "bad", self._in_its_words(wording.headline(outcome))
        verdict, assumed = outcome.verdict, [] if outcome.state == "differed" else wording.brief_assumptions(outcome)
        notes = (*wording.notes(replace(outcome, left=()), self._result.document), *verdict.notes)
        remarks = [*(f"assumes {one}" for one in assumed), *(f"note: {one}" for one in notes)]
        remarks += [_GIVE_INPUTS] * (verdict.lacks in ("replay", "coverage"))
        yield from (("plain", self._in_its_words(remark)) for remark in remarks)
        if verdict.example:
            yield from (("plain", "They differ on:"), ("table", verdict.example))
        if both := timing.pair(outcome.timing):
            rows = [("", "before", "after", ""), *wording.bench_rows(*both)]
            yield "table", "".join(f"{name:<12}{old:>12}{new:>12}  {gain}\n" for name, old, new, gain in rows)
            yield from (("plain", remark) for remark in wording.bench_remarks(*both, ported=outcome.candidate.ported))

    def _left_alone(self) -> Iterator[Paragraph]:
        result, lines = self._result, split_lines(self._result.document.text)
        left = {one.line: "; ".join(filter(None, (one.reason, one.advice))) for one in result.refusals}
        left |= {one.line: one.message for one in result.advisories}
        left |= {site.line: wording.why_left(outcome, site) for outcome in result.outcomes for site in outcome.left}
        for line, why in sorted(left.items()):
            if not self._notebook.place(line)[0].is_silenced:
                code = lines[line - 1].strip().replace("`", "'")
                yield from (
                    ("heading", f"Left alone at {self._place(line)}: `{code}`"),
                    ("plain", self._in_its_words(why)),
                )

    def _place(self, line: int) -> str:
        piece, number = self._notebook.place(line)
        if piece.cell and (piece.cell.number or piece.role == "own"):
            return place_in(piece.cell, number)
        if piece.role == "use":
            return f"the call `{piece.text.splitlines()[1]}`"
        return f"`{piece.name}`" if piece.name else LATER

    def _in_its_words(self, text: str) -> str:
        """The user's code, which stands in backticks, stays as it is."""
        text = text.replace(self._result.document.path, FILE)

        def translated(match: re.Match[str]) -> str:
            if match["later"]:
                return LATER
            if match["line"]:
                return self._place(int(match["line"]))
            return _GLOSSARY[match["term"]] if match["term"] else "the notebook" if match["file"] else match[0]

        return _TO_TRANSLATE.sub(translated, text)


def _diff(part: Part) -> str:
    """What comes from an earlier cell is shown whole, since all of it will run."""
    first_line = part.piece.cell.first_line if part.piece.cell else 1
    return numbered_diff(part.old, part.new, first_line, is_whole=part.piece.role != "own")
