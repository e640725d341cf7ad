# What does one policy for all sixteen variants lose to a specialist with the same budget? The specialist
# trains on the variant that has every constraint, so it can solve the others, but has never seen them.
name: variants
run:
  preset: compact
  problem: {size: 20}
  budget: {instances: 9_600}
  validation: {instances: 128, points: 5}
factors:
  problem.name: [mtvrp, ovrpbltw]
seeds: {min: 3, max: 12}
margin: 0.5
test:
  - {data: "standard:ovrpbltw20", limit: 100}
  - {data: "standard:vrptw20", limit: 100}
  - {data: "standard:ovrp20", limit: 100}
  - {data: "standard:vrpbl20", limit: 100}
  - {data: "standard:cvrp20", limit: 100}
