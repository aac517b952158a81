import math

import numpy as np

PRICES = np.array([0.5, 0.25, 0.125], dtype="float32")


def charge(usage, band):
    if usage > 10:
        usage = 10 + math.sqrt(usage - 10)
    return usage * PRICES[band]
