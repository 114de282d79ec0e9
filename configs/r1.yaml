# Benchmark workload R1: PPO on CartPole with the default settings.
workload: rl
env: {id: CartPole-v1, num_envs: 32}
training: {algorithm: ppo, total_timesteps: 1000000, n_steps: 128, batch_size: 1024, n_epochs: 4}
