"""All that a rule may import. docs/architecture.md shows how to write one."""

from jaxrewrite.analysis import library, limits, names, precision, run, syntax, values
from jaxrewrite.analysis.demands.reader import demanded_ranks
from jaxrewrite.analysis.effects import effects
from jaxrewrite.analysis.facts import Facts
from jaxrewrite.analysis.library import JAX_NAMES, METADATA, MUTATORS, OPS, UNLISTED, LibraryCall, Op
from jaxrewrite.analysis.naming import Named, singular
from jaxrewrite.analysis.needs import is_a, is_immutable_store, is_mask, table_kind, unmet_needs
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
from jaxrewrite.analysis.parsing import module_tree
from jaxrewrite.analysis.poly import Poly
from jaxrewrite.analysis.scope import Scope
from jaxrewrite.analysis.syntax import Block, Update
from jaxrewrite.analysis.tracing import obstacles
from jaxrewrite.analysis.usage import ARRAY_ATTRIBUTES, concrete_paths, elementwise_operands, value_paths
from jaxrewrite.analysis.values import Stage, Value
from jaxrewrite.assumptions import Assumption, Predicate
from jaxrewrite.emit import tidy
from jaxrewrite.emit.templates import assign, call, define, pack, signature
from jaxrewrite.model import Seen
from jaxrewrite.project.destinations import Held
from jaxrewrite.project.graph import Call
from jaxrewrite.project.lifetime import Lifetime
from jaxrewrite.project.modules import Module
from jaxrewrite.project.results import result_uses
from jaxrewrite.project.roots import Root
from jaxrewrite.project.statics import needs_of
from jaxrewrite.rewriting.rule import Rule
from jaxrewrite.rewriting.session import Compiled, Cost, Demand, Restaged, Role
from jaxrewrite.rewriting.site import Rewrite, Site

__all__ = [
    "ARRAY_ATTRIBUTES",
    "JAX_NAMES",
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
    "Storing",
    "Update",
    "Value",
    "assign",
    "call",
    "concrete_paths",
    "define",
    "demanded_ranks",
    "effects",
    "elementwise_operands",
    "fresh_containers",
    "is_a",
    "is_immutable_store",
    "is_mask",
    "library",
    "limits",
    "module_tree",
    "names",
    "needs_of",
    "obstacles",
    "pack",
    "precision",
    "quoted",
    "require_in_order",
    "result_uses",
    "run",
    "signature",
    "singular",
    "syntax",
    "table_kind",
    "tidy",
    "unmet_needs",
    "value_paths",
    "values",
]
