"""All that a rule may import. docs/architecture.md shows how to write one."""

from jaxrewrite.analysis import precision, values, widths
from jaxrewrite.analysis.effects import effects
from jaxrewrite.analysis.given_integers import integers_of, is_given_integers
from jaxrewrite.analysis.inference.callees import MAX_CALL_DEPTH, callee_of, values_given
from jaxrewrite.analysis.inference.facts import Facts
from jaxrewrite.analysis.inference.mutation import attribute_is_stored
from jaxrewrite.analysis.inference.passing import given_by
from jaxrewrite.analysis.inference.steering import Steers, flags_in, steering, value_paths
from jaxrewrite.analysis.inference.usage import ARRAY_ATTRIBUTES, elementwise_operands, rows_taken
from jaxrewrite.analysis.least_ranks import least_ranks
from jaxrewrite.analysis.lifetime import Lifetime
from jaxrewrite.analysis.needs import is_a, is_immutable_store, is_mask, table_kind
from jaxrewrite.analysis.obstacles import (
    Blocked,
    LayerUse,
    Obstacle,
    PassedOver,
    Printing,
    Storing,
    quoted,
    require_in_order,
)
from jaxrewrite.analysis.ownership import fresh_containers
from jaxrewrite.analysis.poly import Poly
from jaxrewrite.analysis.result_uses import result_uses
from jaxrewrite.analysis.signs_of_jax import updates_with_at, uses_jax, uses_torch
from jaxrewrite.analysis.summaries import (
    at_entry,
    attribute_may_change,
    calls_with_facts,
    concrete_paths,
    facts_at,
    is_written_in_place,
    made_static,
    needs_of,
    outer_value,
    passed_to,
    static_parameters_of,
    tests_arrays,
    variable_may_change,
)
from jaxrewrite.analysis.tracing import blockers_of, obstacles
from jaxrewrite.analysis.values import Stage, Value
from jaxrewrite.assumptions import Assumption, Predicate
from jaxrewrite.emit import tidy
from jaxrewrite.emit.templates import assign, call, define, pack, signature
from jaxrewrite.language import library, limits, names, syntax
from jaxrewrite.language.library import METADATA, MUTATORS, OPS, UNLISTED, LibraryCall, Op
from jaxrewrite.language.naming import Named, singular
from jaxrewrite.language.parsing import module_tree
from jaxrewrite.language.syntax import Block, Update
from jaxrewrite.model import Seen
from jaxrewrite.project import run
from jaxrewrite.project.callers import knows_all_calls, plain_calls_of, watching_handler
from jaxrewrite.project.calls import Call
from jaxrewrite.project.classes import ancestry, classes_of, is_layer, members_named
from jaxrewrite.project.destinations import Held
from jaxrewrite.project.graph import (
    callers_of,
    calls_at,
    members_of,
    origins_of,
    reached_from,
    uses_of,
)
from jaxrewrite.project.hot_spots import compiled_by, heat_of
from jaxrewrite.project.jax_settings import has_64_bits, has_other_keys
from jaxrewrite.project.makers import makers
from jaxrewrite.project.mentions import modules_naming
from jaxrewrite.project.origins import function_in
from jaxrewrite.project.places import places_of
from jaxrewrite.project.program import Module, Scope
from jaxrewrite.project.reads import reads_of_attribute, reads_of_variable
from jaxrewrite.project.roots import (
    Root,
    holds_traced_code,
    is_differentiated,
    is_jitted,
    is_traced,
    is_under_jit,
    only_runs_jitted,
    roots_above,
    roots_of,
    transforms_of,
)
from jaxrewrite.rewriting.rule import Rule
from jaxrewrite.rewriting.session import Compiled, Cost, Demand, Restaged, Role
from jaxrewrite.rewriting.site import Rewrite, Site

__all__ = [
    "ARRAY_ATTRIBUTES",
    "MAX_CALL_DEPTH",
    "METADATA",
    "MUTATORS",
    "OPS",
    "UNLISTED",
    "Assumption",
    "Block",
    "Blocked",
    "Call",
    "Compiled",
    "Cost",
    "Demand",
    "Facts",
    "Held",
    "LayerUse",
    "LibraryCall",
    "Lifetime",
    "Module",
    "Named",
    "Obstacle",
    "Op",
    "PassedOver",
    "Poly",
    "Predicate",
    "Printing",
    "Restaged",
    "Rewrite",
    "Role",
    "Root",
    "Rule",
    "Scope",
    "Seen",
    "Site",
    "Stage",
    "Steers",
    "Storing",
    "Update",
    "Value",
    "ancestry",
    "assign",
    "at_entry",
    "attribute_is_stored",
    "attribute_may_change",
    "blockers_of",
    "call",
    "callee_of",
    "callers_of",
    "calls_at",
    "calls_with_facts",
    "classes_of",
    "compiled_by",
    "concrete_paths",
    "define",
    "effects",
    "elementwise_operands",
    "facts_at",
    "flags_in",
    "fresh_containers",
    "function_in",
    "given_by",
    "has_64_bits",
    "has_other_keys",
    "heat_of",
    "holds_traced_code",
    "integers_of",
    "is_a",
    "is_differentiated",
    "is_given_integers",
    "is_immutable_store",
    "is_jitted",
    "is_layer",
    "is_mask",
    "is_traced",
    "is_under_jit",
    "is_written_in_place",
    "knows_all_calls",
    "least_ranks",
    "library",
    "limits",
    "made_static",
    "makers",
    "members_named",
    "members_of",
    "module_tree",
    "modules_naming",
    "names",
    "needs_of",
    "obstacles",
    "only_runs_jitted",
    "origins_of",
    "outer_value",
    "pack",
    "passed_to",
    "places_of",
    "plain_calls_of",
    "precision",
    "quoted",
    "reached_from",
    "reads_of_attribute",
    "reads_of_variable",
    "require_in_order",
    "result_uses",
    "roots_above",
    "roots_of",
    "rows_taken",
    "run",
    "signature",
    "singular",
    "static_parameters_of",
    "steering",
    "syntax",
    "table_kind",
    "tests_arrays",
    "tidy",
    "transforms_of",
    "updates_with_at",
    "uses_jax",
    "uses_of",
    "uses_torch",
    "value_paths",
    "values",
    "values_given",
    "variable_may_change",
    "watching_handler",
    "widths",
]
