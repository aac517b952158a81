"""Compares the working tree with a git revision: each function that changed, and then the whole command."""
