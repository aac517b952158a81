"""The language server. It reads the user's code and never runs it: checks happen in a child process."""

__all__ = ["serve"]


def serve() -> None:
    """Speak the Language Server Protocol on stdin and stdout until the client leaves."""
    from jaxrewrite.lsp.streams import take_standard_streams

    incoming, outgoing = take_standard_streams()
    from jaxrewrite.lsp.server import Server

    Server().start_io(incoming, outgoing)
