"""The driver that composes rules. It knows no rule by name."""
