# MuZero learns Narde, or long backgammon, from self-play.
workload: muzero
training:
  network: small
  steps: 100
  schedule: linear
checkpoint:
  every_seconds: 60    # each one holds the replay buffer
