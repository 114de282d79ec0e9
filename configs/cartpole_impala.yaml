# IMPALA on CartPole.
workload: rl
env: {id: CartPole-v1, num_envs: 32, shards: 2}
training:
  algorithm: impala
  total_timesteps: 500000
  lag: 1
  learning_rate: 3.0e-3
  normalize_rewards: true
  schedule: linear
