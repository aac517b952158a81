from projects import judge, run

__all__ = ["judge", "run"]
