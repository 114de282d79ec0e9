# Benchmark workload W1: a few clients with many samples each.
training: {model_architecture: simple_cnn, dataset: fashion_mnist, rounds: 20, batch_size: 32, learning_rate: 0.05}
clients: {count: 100, per_round: 10}
evaluation: {every: 0}
