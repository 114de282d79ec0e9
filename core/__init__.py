"""What every part shares: the workload contract, configs, arrays, seeds and errors."""
