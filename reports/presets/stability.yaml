# Does any seed of `compact` or `fast` diverge or collapse, with regret or without?
name: stability
run:
  validation: {instances: 64, points: 2}
arms:
  compact: {preset: compact, budget: {instances: 3200}}
  compact, regret: {preset: compact, budget: {instances: 3200}, model.regret: on}
  fast: {preset: fast, budget: {instances: 1600}}
  fast, regret: {preset: fast, budget: {instances: 1600}, model.regret: on}
seeds: 20
test:
  - {data: "standard:cvrp20", limit: 100}
