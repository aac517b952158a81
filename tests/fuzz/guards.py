"""Legality guards that can be switched off, to show that the hunt finds what they prevent."""

from unittest import mock

from jaxrewrite_transforms.shared.iteration.steps import Iteration
from jaxrewrite_transforms.shared.jitting import hazards, host_numbers
from jaxrewrite_transforms.shared.lowering import index_arithmetic, keys, stores
from jaxrewrite_transforms.shared.predication.safe_inputs import Gates

from jaxrewrite.analysis import effects, widths
from jaxrewrite.analysis.inference import mutation
from jaxrewrite.analysis.inference.facts import Facts
from jaxrewrite.rewriting import assertions, obligations


def _blind_to_parameters(of_call):
    def blind(node, facts, *rest):
        return () if getattr(node.func, "id", "") in facts.scope.top.parameters else of_call(node, facts, *rest)

    return blind


OF_FUNCTIONS = {
    "bounds": lambda: mock.patch.object(Facts, "proves", lambda *_: True),
    "dependence": lambda: mock.patch.object(stores, "_apart", lambda *_: True),
    "empty-loops": lambda: mock.patch.object(Iteration, "has_steps", lambda *_: None),
    "gradients": lambda: mock.patch.object(Gates, "gate", lambda _, node, *__, **___: node),
    "counter-precision": lambda: mock.patch.object(index_arithmetic, "_risk", lambda *_: ""),
}
OF_PROJECTS = {
    "uses-of-results": lambda: mock.patch.object(obligations, "consequences", lambda *_: ()),
    "properties": lambda: mock.patch.object(effects, "_of_hidden_call", lambda *_: ()),
    "passed-callables": lambda: mock.patch.object(effects, "_of_call", _blind_to_parameters(effects._of_call)),
    "narrow-callers": lambda: mock.patch.object(widths, "_passed", lambda *_: set()),
    "assertions": lambda: mock.patch.object(assertions, "assertions", lambda *_: []),
    "iterators": lambda: mock.patch.object(effects, "_may_be_used_up", lambda *_: False),
    "changed-globals": lambda: mock.patch.object(mutation, "variable_may_change", lambda *_: False),
    "host-numbers": lambda: mock.patch.object(host_numbers, "_why_it_differs", lambda *_: ""),
    "rbg-keys": lambda: mock.patch.object(keys, "may_be_batched", lambda *_: True),
}
OF_STEPS = {"changed-meanwhile": lambda: mock.patch.object(hazards, "require_unchanged_meanwhile", lambda *_: None)}
GUARDS = OF_FUNCTIONS | OF_PROJECTS | OF_STEPS
