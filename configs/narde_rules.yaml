# Self-play and search over the true rules of Narde, as in AlphaZero. It takes under two minutes on two cores.
workload: muzero
search:
  model: rules
  value_scale: 30    # small differences in value decide the move
  prior_power: 0.5
training:
  steps: 46
  games_per_step: 256
  samplers: 1    # one node plays while another learns
  gradient_steps: 400
  batch_size: 512
  replay_size: 240000
  td_lambda: 0.7
  policy_weight: 0.01
  learning_rate: 5.0e-3
  schedule: linear
evaluation: {every: 0}
checkpoint:
  every_seconds: 60    # each one holds the replay buffer
