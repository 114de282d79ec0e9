"""Neural Fictitious Self-Play (Heinrich and Silver, 2016)."""
