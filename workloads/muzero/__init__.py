"""MuZero self-play on Narde."""
