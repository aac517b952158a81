"""Rewrites slow or unjittable JAX into what an expert would write, and checks the result.

>>> result = jaxrewrite.rewrite(source)
>>> result.text                                    # with every rewrite that agreed
>>> [str(outcome.verdict) for outcome in result.outcomes]
"""

# Names load on first use: the runner imports this file in interpreters that lack our dependencies.
import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from jaxrewrite.model import Edit, Finding, Options, Refusal, SourceError
    from jaxrewrite.pipeline.judging import Policy
    from jaxrewrite.pipeline.outcomes import Outcome, Result
    from jaxrewrite.pipeline.rewriter import rewrite
    from jaxrewrite.pipeline.survey import check
    from jaxrewrite.verify import Checker, CheckerError, CheckSettings, Verdict

__all__ = [
    "CheckSettings",
    "Checker",
    "CheckerError",
    "Edit",
    "Finding",
    "Options",
    "Outcome",
    "Policy",
    "Refusal",
    "Result",
    "SourceError",
    "Verdict",
    "check",
    "rewrite",
]


def load_ipython_extension(shell: object) -> None:
    """What `%load_ext jaxrewrite` calls."""
    importlib.import_module(f"{__name__}.ipython.magics").register(shell)


_HOMES = ("model", "pipeline.survey", "verify", "pipeline.outcomes", "pipeline.rewriter")

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name == "__version__":
            return importlib.import_module("importlib.metadata").version(__name__)
        if name in __all__:
            modules = (importlib.import_module(f"{__name__}.{home}") for home in _HOMES)
            return next(getattr(module, name) for module in modules if hasattr(module, name))
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]

else:
    __version__: str
