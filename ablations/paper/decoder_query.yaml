# CVRP100 at POMO's budget: 8,100 epochs of 10,000 instances, with the rate cut to a tenth after epochs
# 8,000 and 8,050. This needs GPUs; `launch --dry-run --estimate` says for how long.
# Before training, PyVRP solves the 10,000 test instances, at several seconds of one core each.
# A test's `limit` or `reference` shortens that.
extends: ../decoder_query.yaml
name: decoder_query_paper
run:
  preset: pomo
  problem: {size: 100}
  budget: {instances: 81_000_000}
  train: {schedule: steps, milestones: [0.98765, 0.99383], decay: 0.1}
  validation: {instances: 1000, points: 81}
seeds: 3
margin: null
test:
  - {data: "standard:cvrp100", decode: multistart}
  - {data: "standard:cvrp100", decode: multistart, augment: 8}
