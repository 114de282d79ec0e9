workload: rl
env: {id: CartPole-v1, num_envs: 8}
training:
  total_timesteps: 29000
  n_steps: 32
  batch_size: 256
  n_epochs: 20
  learning_rate: 1.0e-3
  gamma: 0.99
  gae_lambda: 0.9
  schedule: linear
  normalize_rewards: true
