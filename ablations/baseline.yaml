# The greedy rollout baseline against POMO's shared one: one model, equal instances, the same decoding.
# Both arms sample the preset's 24 trajectories of each instance.
name: baseline
run:
  preset: compact
  problem: {name: cvrp, size: 20}
  budget: {instances: 9_600}
  train: {loss: reinforce, rollout_instances: 256}   # the preset's own loss uses no baseline
  validation: {instances: 128, points: 5}
factors:
  train.baseline: [rollout, pomo]
seeds: {min: 3, max: 12}
margin: 0.5
test:
  - {data: "standard:cvrp20", limit: 500, decode: multistart}
