"""Checks rewrites by running them. The user's code, and JAX, run only in child processes."""

from jaxrewrite.verify.checker import Checker
from jaxrewrite.verify.recording import Recording
from jaxrewrite.verify.results import CheckerError, CheckSettings, Measurement, Timing, Traced, Verdict

__all__ = ["CheckSettings", "Checker", "CheckerError", "Measurement", "Recording", "Timing", "Traced", "Verdict"]
