# Heads-up no-limit with 100 big blinds. Lengthen it for a stronger strategy.
workload: cfr
game: {kind: holdem, betting: no_limit, blinds: [1, 2], stack: 200}
training: {algorithm: external_sampling, iterations: 15000000}
