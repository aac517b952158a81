from programs import folder

__all__ = ["folder"]
