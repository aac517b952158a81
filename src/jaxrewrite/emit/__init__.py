"""Builds new code and puts it into the user's text."""
