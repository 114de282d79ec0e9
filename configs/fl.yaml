# A starter for federated learning. `fednode schema` describes every key.
seed: 0
training:
  model_architecture: simple_cnn    # mlp, lenet, resnet18, or module:function for your own
  dataset: fashion_mnist_sample     # bundled; or mnist, cifar10, FILE.csv, FILE.npz, ./FOLDER of images
  # table: {label: outcome}         # for FILE.csv, with mlp or a model of your own
  rounds: 10
  local_epochs: 1
  batch_size: 20
  learning_rate: 0.05
clients:
  count: 20
  per_round: 10
  partition: {kind: dirichlet, alpha: 1.0}    # or iid
  selection: random                 # oort, power_of_choice, ...
strategy: fedavg                    # {kind: fedprox, mu: 0.01}, scaffold, fedadam, ...
network: {profile: good}            # perfect, average, poor, mobile
