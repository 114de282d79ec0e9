training: {dataset: fashion_mnist_sample, rounds: 30, batch_size: 16, learning_rate: 0.05}
clients:
  count: 40
  per_round: 6
  partition: {kind: dirichlet, alpha: 0.5}
  devices: mixed
  selection: quick_learners:select
