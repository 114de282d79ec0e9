# MuZero learns Narde, or long backgammon, and a model of its rules, from self-play. It takes three minutes on two cores.
workload: muzero
search:
  value_scale: 30    # small differences in value decide the move
  prior_power: 0.5
training:
  dynamics: board
  steps: 80
  games_per_step: 256
  samplers: 1    # one node plays while another learns
  gradient_steps: 300
  batch_size: 512
  unroll: 1
  replay_size: 240000
  td_lambda: 0.85
  policy_weight: 0.01
  learning_rate: 5.0e-3
  schedule: linear
evaluation: {every: 20}
checkpoint:
  every_seconds: 60    # each one holds the replay buffer
