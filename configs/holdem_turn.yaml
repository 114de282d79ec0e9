# The benchmark H2: every hand against every hand on the turn, to 0.5 % of the pot.
workload: cfr
game: {kind: postflop, board: Ks7d2c9h, ranges: [any, any], pot: 100, stack: 200, bet_sizes: [0.5, 1.0], raise_sizes: [1.0]}
training: {algorithm: dcfr, iterations: 1000, target_exploitability: 0.5}
