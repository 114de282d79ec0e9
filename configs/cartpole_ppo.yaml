# PPO on CartPole.
workload: rl
env: {id: CartPole-v1, num_envs: 8}
training:
  total_timesteps: 29400
  n_steps: 64
  batch_size: 256
  n_epochs: 10
  learning_rate: 1.0e-3
  ent_coef: 0.01
  normalize_rewards: true
  schedule: linear
