# Starpilot with the settings of Cobbe et al., ICML 2020, for a trusted cluster: 16 nodes of 4 cores.
workload: rl
nodes: {count: 16, simulated: false}
env:
  id: procgen:procgen-starpilot-v0
  kwargs: {distribution_mode: easy, num_levels: 200}
  num_envs: 64
  shards: 16
training:
  total_timesteps: 25000000
  policy: impala_cnn
  n_steps: 256
  batch_size: 2048
  n_epochs: 3
  learners: 16
  learner_threads: 4
  all_reduce: gloo
  learning_rate: 5.0e-4
  gamma: 0.999
  ent_coef: 0.01
  normalize_rewards: true
evaluation: {every: 100, episodes: 160, deterministic: false, kwargs: {start_level: 200, num_levels: 0}}
