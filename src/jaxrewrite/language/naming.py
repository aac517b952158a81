"""Every pattern on the user's names. A name is weak evidence: use, annotations, callers and recordings come first."""

from __future__ import annotations

import re
from enum import Enum


def _word(words: str) -> str:
    """One of these, as a whole word of a snake_case name."""
    return rf"(^|_)({words})(_|$)"


def _last(words: str) -> str:
    return rf"(^|_)({words})$"


def _whole(names: str) -> str:
    return rf"^({names})$"


class Named(Enum):
    """What a name may suggest."""

    # Of arrays
    MASK = "(?i)" + _word("masks?|valid|keep|alive|active|visible|enabled|done|ok|inside") + "|^(is|has)_"
    PLAINLY_MASK = _last("mask")
    HOLDS_MASKS = "mask"
    STATE_OF_EACH = _last("(?!sort|select|pick|shuffl|permut|sampl|rank|order|match|mapp|assign)[a-z]{2,}[^e_]ed")
    """A participle such as `infected`, unless it tells of choosing or ordering, which gives positions."""
    POSITIONS = "(?i)" + _last("idxs?|inds?|index|indices|ids?|pos|positions|rows?|cols?")
    INTEGERS = (
        r"^[ijkmnt]\d?$|(^|_)(idxs?|inds?|index|indexes|indices|ids?|pos|positions?|rows?|cols?|labels?|targets|"
        r"tokens|order|perm|permutation|step|src|dst|senders|receivers|edges|faces|actions?)(_|\d?$)"
    )
    SHORT_INTEGERS = "img|image|pixel|frame|count|label|mask|raw|pcm|rgb|gr[ae]y"
    CLOCK_TIME = "(?i)stamp|epoch_|unix|posix|julian|" + _word("mjd|jd|utc")
    """Too large for 32 bits to keep its last digits."""
    MUTABLE_REFERENCE = _word("refs?")
    RANDOM_KEY = "key|rng"
    ENTRIES = "(values|vals|updates|entries|items|replacements)$"

    # Of scalars
    SCALAR = r"^(t|n|k|i|j|d[txyz]|time|step|count|total|lr|rate|alpha|beta|gamma|omega|nu|eps|tol|scale)_?\d?$"
    REAL = r"(^|\W|_)(d[txyzrs]|h|lr|rate|alpha|beta|gamma|omega|theta|eps|scale|decay|delta|freq\w*)(_|\W|\d?$)"
    SETTING = r"^(n|num)(_|$)|" + _last(
        "size|len|length|n?dims?|axis|order|degree|mode|kind|method|type|version|depth|rank"
    )
    COUNTER = r"^(k|i|j)(_|$)|(size|count|steps?|len|length|dim|epoch|iter\w*|idx|index)$"
    CHOICE = _last("action|move|label|token")
    FEW = r"(^|_|\.)(ndims?|rank|(n|num)_?(dims?|layers?|levels?|stages?|devices|axes)|depth|levels?|degree|order)$"
    CHUNK = "chunk|batch|block"

    # Of containers
    COLLECTION = _last(
        "layers?|params?|blocks|modules?|loader|dataloader|dataset|batches|files?|paths|names?|fns|funcs|"
        "functions|models|stages|leaves|trees|configs?|items|specs|ops|list|lists|iter|iterator|gen|stream"
    )
    MAYBE_COLLECTION = _last("path|block")
    MODEL_PARAMETERS = _whole("params|parameters|layers")

    # Of functions and objects
    EFFECT = _word(
        "print|log(ger|ging)?$|debug|warn(ing)?|info|plot|show|save|write|dump|record|report|notify|emit|callback|"
        "hook|progress|next|read|fetch|rngs?|make_rng|sow|param|variable|rand[a-z]*|tick|time|sleep"
    )
    STATEFUL_OBJECT = _whole("rng|logger|random")
    REFERENCE = "(?i)" + _word("test|tests|reference|ref|naive|slow|plot|benchmark")

    # Of the path of a constructor's argument
    NNX_STREAMS = r"\w\.rngs$"

    def fits(self, name: str) -> bool:
        return re.search(self.value, name) is not None


GUESSES = {
    "key": r"(\w+_)?(key|rng|prng|subkey)s?|(key|rng)_\w+",
    "mask": r"(\w+_)?(mask|valid|keep|alive|active|done|ok|flag)s?(_\w+)?|(is|has)_\w+|\w+[^e]ed|seen|known|present",
    "plain mask": r"\w*mask|is_\w*",
    "count": r"[nmk]|(n|num|max|min)_?(\w*(steps|iters?|iterations|rounds|sweeps)|_\w+s)|(n|num)_\w+"
    r"|\w+_(size|count|len)|steps|count|size|length|depth|width|order|window|stride|axis|dim|seed",
    "positions": r"(\w+_)?(idx|ids|idxs|indices|inds|index|labels|tokens|edges|perm|rows|cols)",
    "scalar": r"\w*(tol|eps|epsilon|rate|limit|threshold|thresh|scale|alpha|beta|gamma|decay|factor|cutoff"
    r"|radius|cap|temperature|margin|sigma|damping|discount|momentum|floor|gain|strength)"
    r"|d[txyz]|lr|h|tau|lam|mu|omega",
    "matrix": r"w\w?|w_\w+|[a-fmpqr]|\w*(weights?|kernel|mat|matrix|proj|cov|transition)",
    "tolerance": r"\w*(tol|eps|epsilon|tolerance)",
    "small": r"d[txyz]|\w*(lr|rate|step_size)|h",
    "vector": r"\w*(vec|vector|state|bias|guess)|[xyuvbh]0?",
    "window": r"\w*(kernel|taps|window|stencil|filter|footprint)s?",
    "sorted": r"\w*(times|knots|grid|edges|bins|breaks|stamps|thresholds)|ts|xp",
    "state": r"\w*(state|carry|params|layers|weights)",
    "bytes": r"\w*(bytes?|uint8)\w*",
    "plural": r"\w*[^su]s|\w*(arr|array|vec|vector|data|batch|signal|series)|[xyuv]0?",
}
"""Bolder patterns, on a whole name in lower case. They only choose inputs, which the original then has to accept."""


def is_guessed(name: str, kind: str) -> bool:
    return re.fullmatch(GUESSES[kind], name.lower()) is not None


def last_word(path: str) -> str:
    """The name that ends `self.w` or `params['w']`."""
    return ["", *re.findall(r"\w+", path)][-1]


def singular(word: str) -> str:
    """Empty if it is no plural."""
    for plural, one in (
        (r"(\w{2,})ies", r"\1y"),
        (r"(\w+(ch|sh|ss|x))es", r"\1"),
        (r"(\w*[aeiouy]\w*[^isu_]|[uxyzt])s", r"\1"),
    ):
        if re.fullmatch(plural, word) and word not in (
            "series",
            "species",
            "bias",
            "pos",
            "eps",
            "abs",
            "axes",
            "lens",
        ):
            return re.sub(f"^{plural}$", one, word)
    return ""
