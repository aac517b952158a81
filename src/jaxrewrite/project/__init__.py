"""The user's program by its names alone: modules, classes, the call graph, and where tracing starts.

It is built on demand, from the files that mention a name. Nothing here imports jax or runs the user's code.
"""
