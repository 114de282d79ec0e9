# CFR+ on Leduc poker.
workload: cfr
game: leduc
training: {algorithm: cfr_plus, iterations: 1000}
