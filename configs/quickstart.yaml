# Twenty clients learn the bundled sample of Fashion-MNIST. Nothing is downloaded.
training:
  model_architecture: simple_cnn
  dataset: fashion_mnist_sample
  rounds: 20
  local_epochs: 2
  batch_size: 20
  learning_rate: 0.05
  momentum: 0.5
clients:
  count: 20
  per_round: 10
  partition: {kind: dirichlet, alpha: 2.0}
