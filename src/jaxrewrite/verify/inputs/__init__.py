"""Where inputs come from: what the code says of them, recorded calls, and variations of both."""
