"""What a fleet can compute. Each workload meets the contract in `fednode.core.contract`."""
