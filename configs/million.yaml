# A million clients, a thousand a round. Their samples are made from the seed when they are needed.
training:
  model_architecture: mlp
  dataset: {kind: synthetic, shape: [32], classes: 10, samples_per_client: 20}
  rounds: 20
  batch_size: 20
  learning_rate: 0.5
clients: {count: 1000000, per_round: 1000}
evaluation: {every: 0}
