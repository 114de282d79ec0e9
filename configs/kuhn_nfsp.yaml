# Neural fictitious self-play on Kuhn poker.
workload: cfr
game: kuhn
training: {algorithm: nfsp, iterations: 300000}
