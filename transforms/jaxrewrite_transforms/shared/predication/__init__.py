"""Tests on traced values, and code that takes effect only where its test holds."""
