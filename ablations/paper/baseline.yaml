# CVRP100 at the attention model's budget: 100 epochs of 1,280,000 instances, with the rollout baseline
# challenged on 10,000 instances after each. This needs GPUs; `launch --dry-run --estimate` says for how long.
# Before training, PyVRP solves the 10,000 test instances, at several seconds of one core each.
# A test's `limit` or `reference` shortens that.
extends: ../baseline.yaml
name: baseline_paper
run:
  preset: pomo
  problem: {size: 100}
  budget: {instances: 128_000_000}
  train: {rollout_epochs: 100, rollout_instances: 10_000}
  validation: {instances: 1000, points: 100}
seeds: 3
margin: null
test:
  - {data: "standard:cvrp100", decode: multistart}
  - {data: "standard:cvrp100", decode: multistart, augment: 8}
