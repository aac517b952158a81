"""One pass after all rules, which makes their output read as if it had been written that way."""
