"""The forms that are chosen by the device, with the default for each kind of device."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum

from jaxrewrite.api import Site


@dataclass(frozen=True)
class Default:
    is_used: bool
    reason: str
    is_measured: bool = True


def _unmeasured(is_used: bool, reason: str) -> Default:
    return Default(is_used, reason, is_measured=False)


class Fast(Enum):
    """Each has the name of its form, that of the plain one, and its defaults on a CPU and on an accelerator."""

    SHORT_AXIS_FIRST = (
        "short axis first",
        "short axis last",
        Default(True, "vector instructions run along the last axis, and three numbers do not fill one"),
        _unmeasured(False, "the compiler chooses the layout there"),
    )
    ROOTS_FOR_POWERS = (
        "square roots",
        "powers",
        Default(True, "a general power is a call of libm for each number, and a root is one instruction"),
        _unmeasured(False, "a power is cheap there"),
    )
    BOTH_ORDERS = (
        "each pair twice",
        "each pair once",
        Default(True, "a masked triangle computes the whole square anyway, and then scatters half of it"),
        _unmeasured(True, "the rows become independent"),
    )
    TWO_BUFFERS = (
        "two buffers",
        "one buffer",
        Default(True, "an array that is read and written in one step is copied, and two that take turns are not"),
        _unmeasured(True, "the copy costs the same share of the memory traffic there"),
    )
    DIAGONALS = (
        "anti-diagonals",
        "row by row",
        Default(True, "a diagonal is computed at once, and a row one cell at a time"),
        _unmeasured(True, "each step of a scan launches a kernel, and there are far fewer"),
    )
    STRIDED_SLICES = (
        "strided slices",
        "a window at a time",
        Default(True, "a reduction over a short last axis does not use vector instructions"),
        _unmeasured(False, "the compiler chooses the layout there"),
    )
    SKIPPED_WRITES = (
        "cond",
        "where",
        Default(True, "an array that a step both tests and writes is copied, if the test is needed for more than that"),
        _unmeasured(False, "a branch makes the host wait for its test"),
    )
    CUMSUM_OF_ROWS = (
        "cumsum",
        "scan",
        Default(False, "a scan over rows takes a fifth of the time"),
        _unmeasured(True, "each step of a scan launches a kernel"),
    )
    BY_COLUMNS = (
        "transposed solve",
        "plain solve",
        Default(True, "LAPACK reads a matrix column by column, so it takes a transposed one without a copy"),
        _unmeasured(False, "the copy is cheap there"),
    )
    FULL_PRECISION = (
        "full precision",
        "default precision",
        Default(False, "a product of matrices is as exact as one of vectors"),
        _unmeasured(True, "a product of matrices rounds its factors to 10 bits or fewer"),
    )
    ROW_BY_ROW = (
        "lax.map",
        "vmap",
        Default(True, "the temporaries of one row stay in the cache"),
        _unmeasured(True, "those of all rows at once may not fit in memory"),
    )

    def __init__(self, form: str, plain: str, on_cpu: Default, on_accelerator: Default) -> None:
        self.form, self.plain, self.on_cpu, self.on_accelerator = form, plain, on_cpu, on_accelerator

    def is_default(self, site: Site) -> bool:
        """For the device of the recording, or else a CPU."""
        return (self.on_cpu if site.session.scope.run.is_on_cpu else self.on_accelerator).is_used

    def is_chosen(self, site: Site) -> bool:
        """The other form is offered, for `--tune` to race."""
        return not site.prefers(self.plain) if self.is_default(site) else site.prefers(self.form)
