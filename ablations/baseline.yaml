# The greedy rollout baseline against POMO's shared one: one model, equal instances, the same decoding.
# pomo samples one trajectory per customer and rollout one per instance; the report gives both counts.
name: baseline
run:
  preset: pomo
  problem: {name: cvrp, size: 20}
  budget: {instances: 32_000}
  train: {rollout_instances: 256}
  validation: {instances: 128, points: 5}
factors:
  train.baseline: [rollout, pomo]
seeds: 3
test:
  - {data: "standard:cvrp20", limit: 500, decode: multistart}
