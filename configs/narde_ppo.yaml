# PPO learns Narde, or long backgammon, against random play. It heeds the game's action masks.
workload: rl
env:
  id: fednode/Narde-v0
  kwargs: {opponent: random}    # or heuristic
  num_envs: 256
training:
  total_timesteps: 500000
  n_steps: 32
  batch_size: 1024
  n_epochs: 2
  learning_rate: 2.0e-3
  gamma: 0.995
  gae_lambda: 0.9
  activation: relu
evaluation: {episodes: 100}
