from projects import run

__all__ = ["run"]
