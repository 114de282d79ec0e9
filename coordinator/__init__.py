"""The process that schedules tasks, folds results and keeps the run folder. It never imports torch."""
