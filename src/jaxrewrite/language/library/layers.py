"""What the layers of Flax keep besides their parameters."""

from __future__ import annotations

from jaxrewrite.language.library.functions import OPS

LINEN, NNX = "flax.linen.", "flax.nnx."

_ONLY_PARAMETERS = frozenset(
    "Module Dense DenseGeneral Linear LinearGeneral Einsum Conv ConvTranspose Embed LayerNorm RMSNorm GroupNorm "  # noqa: SIM905
    "GRUCell LSTMCell OptimizedLSTMCell SimpleCell MGUCell ConvLSTMCell PReLU".split()
)
_WITH_STATE = frozenset({"Dropout", "BatchNorm", "MultiHeadAttention"})


def has_only_parameters(dotted: str) -> bool:
    return dotted.rpartition(".")[2] in _ONLY_PARAMETERS or dotted.startswith(f"{LINEN}initializers.")


def keeps_state(dotted: str) -> bool:
    """Whether a call may draw a key or update statistics."""
    return dotted.rpartition(".")[2] in _WITH_STATE


def is_stateless_layer(dotted: str) -> bool:
    """Whether calling an instance of this class changes nothing. A linen layer makes its parameters when called."""
    return dotted.startswith(NNX) and has_only_parameters(dotted)


def is_array_function(dotted: str) -> bool:
    return dotted.startswith(("jax.numpy.", "jax.nn.", LINEN, NNX)) and dotted.rpartition(".")[2] in OPS
