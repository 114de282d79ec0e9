workload: cfr
game: kuhn
training: {algorithm: nfsp, iterations: 300000}
