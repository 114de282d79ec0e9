"""Stress tests: stages of rising load, with faults."""
