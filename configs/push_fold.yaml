# Hold'em at ten big blinds, where the small blind goes all in or folds.
workload: cfr
game: {kind: push_fold, stack: 10}
training: {algorithm: pcfr_plus, iterations: 5000}
