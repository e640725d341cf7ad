# The same question at a size that was not tuned.
name: fast_cvrp50
run:
  problem: {size: 50}
  validation: {instances: 32, points: 2}
arms:
  pomo, 60 s: {budget: {seconds: 60}}
  fast, 20 s: {preset: fast, budget: {seconds: 20}}
seeds: [10, 11, 12]
test:
  - {data: "standard:cvrp50", limit: 200, reference: none}
