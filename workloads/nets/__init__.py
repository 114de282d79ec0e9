"""Training networks, for every workload that does. `settings` and `schedules` need no torch."""
