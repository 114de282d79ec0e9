# PPO on Procgen's starpilot, for one machine. Needs the procgen extra.
# With more cores, raise env.shards and training.learners together.
workload: rl
env:
  id: procgen:procgen-starpilot-v0
  kwargs: {distribution_mode: easy, num_levels: 200}
  num_envs: 32
  shards: 2
training:
  total_timesteps: 25000000
  policy: nature_cnn
  learners: 2
  learning_rate: 5.0e-4
  gamma: 0.999
  ent_coef: 0.01
  normalize_rewards: true
evaluation: {episodes: 100, deterministic: false, kwargs: {start_level: 200, num_levels: 0}}  # unseen levels
