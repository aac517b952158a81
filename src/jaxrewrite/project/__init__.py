"""One model of the user's program: its modules, classes, call graph and roots, and a summary of each function.

It is built on demand, from the files that mention a name. Nothing here imports jax or runs the user's code.
"""
