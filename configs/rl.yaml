# A starter for reinforcement learning. `fednode schema` describes every key.
workload: rl
seed: 0
env:
  id: CartPole-v1        # any Gymnasium id, or module:Class for your own
  num_envs: 16
training:
  algorithm: ppo         # a2c, impala
  total_timesteps: 100000
  n_steps: 128
  batch_size: 256
  n_epochs: 10
  learning_rate: 0.001
evaluation: {episodes: 10}
