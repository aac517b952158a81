"""What runs in the user's interpreter, which need not have jaxrewrite.

`boot` loads this package by its location, so imports within it are relative. Beside the standard library
and the user's own array libraries it uses only cloudpickle, which `boot` lends from our installation.
"""
