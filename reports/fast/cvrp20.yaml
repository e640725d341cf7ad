# Does preset `fast` reach `pomo`'s gap in a third of the time? Seeds that no search has seen.
name: fast_cvrp20
run:
  validation: {instances: 128, points: 2}
arms:
  pomo, 36 s: {budget: {seconds: 36}}
  fast, 18 s: {preset: fast, budget: {seconds: 18}}
  fast, 12 s: {preset: fast, budget: {seconds: 12}}
seeds: [10, 11, 12, 13, 14]
test:
  - {data: "standard:cvrp20", limit: 500}
