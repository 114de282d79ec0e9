# A starter for solving a game of hidden information. `fednode schema` describes every key.
workload: cfr
seed: 0
game: leduc              # kuhn, liars_dice, or a Hold'em spot:
# game: {kind: postflop, board: Ks7d2c9h3s, ranges: ["QQ+,AK", "77+"], pot: 100, stack: 200}
training:
  algorithm: cfr_plus    # dcfr, pdcfr_plus, external_sampling, nfsp, ...
  iterations: 1000
