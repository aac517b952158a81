"""What the text and the run show of the user's functions. Nothing here imports jax or runs that code."""
