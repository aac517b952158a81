"""A filter that keeps its state on `self`, and walks a signal one sample at a time."""

import jax
import jax.numpy as jnp


class Tracker:
    def __init__(self, channels):
        self.level, self.spread = jnp.zeros(channels), jnp.ones(channels)

    def follow(self, signal):
        for t in range(signal.shape[0]):
            gain = (self.spread + 0.01) / (self.spread + 0.51)
            self.level = self.level + gain * (signal[t] - self.level)
            self.spread = (1 - gain) * (self.spread + 0.01)
        return self.level


tracker = Tracker(8)
for seed in range(6):
    signal = seed + jax.random.normal(jax.random.key(seed), (5000, 8))
    print(f"{tracker.follow(signal).mean():.3f}")
