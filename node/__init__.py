"""The process that dials a coordinator and runs its tasks."""
