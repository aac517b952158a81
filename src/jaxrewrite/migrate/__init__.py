"""A whole repository at once: checked against its own tests, resumable, and with a way back."""
