# The Fashion-MNIST setting of NIID-Bench (Li et al., ICDE 2022). docs/studies.md gives the results.
training:
  model_architecture: lenet
  dataset: fashion_mnist
  rounds: 50
  local_epochs: 10
  batch_size: 64
  learning_rate: 0.01
  momentum: 0.9
  weight_decay: 1e-5
clients: {count: 10, partition: iid}
