# The search that checked preset `compact`'s training on the TSP. Its first trial has the settings below.
name: compact_search
run:
  preset: compact
  problem: {name: tsp, size: 50}
  budget: {seconds: 12}
  train: {lr: 6e-3, preference_alpha: 0.05, batch_size: 24, start_size: 12, weight_decay: 1e-6, schedule: linear, warmup: 0.02}
  validation: {instances: 128, points: 1}
search:
  trials: 14
  pruner: none    # the instances grow and the rate falls, so early costs say little
  untuned: off
  space:
    train.lr: {log: [3e-3, 1.2e-2]}
    train.preference_alpha: {log: [0.02, 0.15]}
    train.batch_size: {choice: [16, 24, 32]}
    train.trajectories: {choice: [16, 24]}
    train.start_size: {int: [8, 20], step: 2}
    train.growth: {float: [0.7, 1]}
seeds: 1
test: []
