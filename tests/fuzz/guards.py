"""Legality guards that can be switched off, to show that the hunt finds what they prevent."""

from unittest import mock

from jaxrewrite_transforms.shared.iteration.steps import Iteration
from jaxrewrite_transforms.shared.lowering import index_arithmetic, stores
from jaxrewrite_transforms.shared.predication.gates import Gates

from jaxrewrite.analysis.facts import Facts

GUARDS = {
    "bounds": lambda: mock.patch.object(Facts, "proves", lambda *_: True),
    "dependence": lambda: mock.patch.object(stores, "_apart", lambda *_: True),
    "empty-loops": lambda: mock.patch.object(Iteration, "has_steps", lambda *_: None),
    "gradients": lambda: mock.patch.object(Gates, "gate", lambda _, node, *__, **___: node),
    "counter-precision": lambda: mock.patch.object(index_arithmetic, "_risk", lambda *_: ""),
}
