"""Many runs: sweeping a grid of settings, and comparing the results."""
