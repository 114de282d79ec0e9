# Benchmark workload W2: many clients with a few samples each.
training: {model_architecture: simple_cnn, dataset: fashion_mnist, rounds: 20, batch_size: 10, learning_rate: 0.05}
clients: {count: 1000, per_round: 100}
evaluation: {every: 0}
