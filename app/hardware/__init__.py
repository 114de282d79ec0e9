"""Measuring this machine, and choosing a device from the measurements."""
