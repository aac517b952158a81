"""NumPy functions, each with its arguments."""

import numpy as np

rng = np.random.default_rng(0)
V, W = rng.normal(size=(2, 6))
M, N = rng.normal(size=(2, 5, 5))
WIDE = rng.normal(size=(4, 6))
REPEATS = np.array([1, 3, 1, 0, 3, 1])
