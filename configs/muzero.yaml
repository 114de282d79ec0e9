# A starter for MuZero on Narde: a short run. The configs `narde` and `narde_rules` train stronger players.
workload: muzero
seed: 0
search:
  model: learned         # or rules, which searches the true game and learns sooner
  value_scale: 30        # small differences in value decide the move
  prior_power: 0.5
training:
  dynamics: board
  steps: 10
  games_per_step: 32
  gradient_steps: 100
  unroll: 1
  td_lambda: 0.85
  policy_weight: 0.01
  learning_rate: 5.0e-3
evaluation: {every: 0, episodes: 50}    # at the end only, against the random and the heuristic player
