"""What 32 bits can hold. Python's integers are exact and its floats have 64, so tracing narrows both."""

LARGEST_INT32 = 2**31 - 1
EXACT_IN_FLOAT32 = 2**24
"""Up to here, every whole number is a float of 32 bits."""
LARGE_FACTOR = 2**15
"""Two integers no larger than this have a product that fits."""
