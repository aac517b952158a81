"""Immutable facts about the user's code. Nothing here imports jax or runs that code."""
