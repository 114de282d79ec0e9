# The benchmark H1: every hand against every hand on the river, to 0.1 % of the pot.
workload: cfr
game: {kind: postflop, board: Ks7d2c9h3s, ranges: [any, any], pot: 100, stack: 200, bet_sizes: [0.5, 1.0], raise_sizes: [1.0]}
training: {algorithm: dcfr, iterations: 1000, iterations_per_step: 50, target_exploitability: 0.1}
