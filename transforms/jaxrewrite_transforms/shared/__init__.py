"""What several rule families use. Families import this, and never each other."""
