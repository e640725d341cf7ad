# The search behind preset `fast`: the best settings for under a third of 14,400 instances.
name: fast_search
run:
  budget: {instances: 4320}
  validation: {instances: 256, points: 3}
search:
  trials: 24
  untuned: off
  reduction: 2
  grace: 2
  space:
    train.lr: {log: [1.5e-4, 1.5e-3]}
    train.batch_size: {log_int: [12, 48]}
    train.normalise_advantages: {choice: [off, on]}
    train.clip_norm: {choice: [null, 1.0]}
    train.schedule: {choice: [steps, cosine]}
    train.warmup: {float: [0, 0.2], when: {train.schedule: cosine}}
seeds: 3
test:
  - {data: "standard:cvrp20", limit: 500}
