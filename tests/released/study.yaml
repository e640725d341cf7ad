# The folder format-1 was written from this file by commit 9097ec7. Never write it again.
# Seed 0 finished. Seed 1 was stopped after three of its six steps.
name: released
run:
  problem: {size: 6}
  model: {width: 8, heads: 2, head_width: 4, layers: 1, feed_forward: 8, regret: on}
  budget: {instances: 48}
  train: {batch_size: 8, lr: 1e-3}
  validation: {instances: 4, points: 2}
  engine: plain
seeds: 2
test:
  - {data: "standard:cvrp20", limit: 3, decode: greedy, reference_iterations: 10}
