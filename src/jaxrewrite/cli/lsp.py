"""`jaxrewrite lsp`."""

from __future__ import annotations

import click


@click.command()
@click.option("--stdio", is_flag=True, expose_value=False, hidden=True)  # editors' clients add it
def lsp() -> None:
    """Run the language server on stdin and stdout."""
    from jaxrewrite.lsp import serve

    serve()
