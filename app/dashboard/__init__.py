"""The dashboard for a folder of runs."""
