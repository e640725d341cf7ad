# A plain search: POMO's optimiser settings were chosen for days of training. Which are best for a
# short run? The best trial's settings and the preset's are then both trained on fresh seeds.
name: search_optimiser
run:
  preset: pomo
  problem: {name: cvrp, size: 20}
  budget: {instances: 14_400}
  validation: {instances: 256, points: 9}
search: {space: ../search_spaces/optimiser.yaml, trials: 24}
seeds: 3
test:
  - {data: "standard:cvrp20", limit: 500, decode: multistart}
