"""The three architectures: a learned model of a latent state or of the board, and a network beside the rules."""
