"""Values whose size depends on the data: boolean masks, `nonzero` and slices with traced bounds."""

from jaxrewrite_transforms.masks.rules import RULES

__all__ = ["RULES"]
