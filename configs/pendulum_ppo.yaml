# PPO on Pendulum, whose actions are continuous.
workload: rl
env: {id: Pendulum-v1, num_envs: 16, shards: 2}
training:
  total_timesteps: 200000
  n_steps: 128
  batch_size: 256
  n_epochs: 10
  learning_rate: 2.0e-3
  gamma: 0.95
  gae_lambda: 0.8
  normalize_observations: true
  normalize_rewards: true
  schedule: linear
