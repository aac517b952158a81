from programs import folder
from projects import judge, run

__all__ = ["folder", "judge", "run"]
