# A flop in a three-bet pot, to 0.5 % of the pot.
workload: cfr
game:
  kind: postflop
  board: Qs 9s 4d
  ranges: ["TT+, AQs+, A5s-A4s, KQs, AKo, AQo:0.5", "JJ-77, AQs-ATs, KJs+, QJs, JTs, T9s, AQo:0.5"]
  pot: 40
  stack: 80
  bet_sizes: [0.33, 0.75]
  raise_sizes: [all_in]
training: {algorithm: dcfr, iterations: 1000, target_exploitability: 0.2}
