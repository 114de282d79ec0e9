"""Reinforcement learning: PPO, A2C and IMPALA."""
