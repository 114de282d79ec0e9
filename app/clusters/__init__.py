"""Starting a run on Slurm, PBS, Ray or over ssh."""
