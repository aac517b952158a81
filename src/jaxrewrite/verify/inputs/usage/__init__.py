"""A guess at inputs on which a function runs: ranks, kinds of number, and axes that are one axis.

It only seeds the check, where the original judges it. No rule can reach it, so no rewrite rests on it.
"""
