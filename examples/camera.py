"""Three steps of a camera's pipeline, written the obvious way. `make demo` rewrites them."""

import jax
import jax.numpy as jnp


def sharpen(frame, amount):
    height, width = frame.shape
    out = jnp.zeros((height - 2, width - 2))
    for y in range(height - 2):
        for x in range(width - 2):
            # Mean of the 3x3 neighbourhood.
            blur = 0.0
            for dy in range(3):
                for dx in range(3):
                    blur += frame[y + dy, x + dx] / 9
            centre = frame[y + 1, x + 1]
            out = out.at[y, x].set(centre + amount * (centre - blur))
    return out


def count_events(counts, pixels, valid):
    kept = pixels[valid]
    return counts.at[kept].add(1)


def is_saturated(row_peaks, limit):
    for i in range(row_peaks.shape[0]):
        excess = row_peaks[i] - limit
        if excess > 0:
            return True
    return False


if __name__ == "__main__":
    frame = jax.random.uniform(jax.random.key(0), (10, 10))
    sharp = sharpen(frame, 0.5)
    pixels = jnp.arange(1000) * 7 % 64
    counts = count_events(jnp.zeros(64, jnp.int32), pixels, pixels % 3 > 0)
    print(sharp.mean(), counts.sum(), is_saturated(jnp.linspace(0.0, 1.0, 200), 0.99))
