# A2C on CartPole.
workload: rl
env: {id: CartPole-v1, num_envs: 32}
training:
  algorithm: a2c
  total_timesteps: 400000
  n_steps: 16
  learning_rate: 2.0e-3
  normalize_rewards: true
  schedule: linear
