# A starter for MuZero on Narde: a short run. The config `narde` trains a stronger player.
workload: muzero
seed: 0
training:
  network: small         # or large
  steps: 10
  games_per_step: 32
  gradient_steps: 50
search: {simulations: 8}
evaluation: {every: 0, episodes: 50}    # at the end only, against the random and the heuristic player
