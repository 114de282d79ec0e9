# PPO on Acrobot.
workload: rl
env: {id: Acrobot-v1, num_envs: 16, shards: 2}
training:
  total_timesteps: 250000
  n_steps: 128
  batch_size: 256
  learning_rate: 1.0e-3
  gae_lambda: 0.94
  normalize_observations: true
  normalize_rewards: true
  schedule: linear
