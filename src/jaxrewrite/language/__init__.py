"""Python's syntax and the libraries that we know. Nothing here knows of a project."""
