# LCH-Regret's released CVRP code differs from POMO's in two ways: the regret action, and the depot
# term q2 in the decoder's query. Crossing the two shows what each contributes.
name: regret
run:
  preset: compact
  problem: {name: cvrp, size: 20}
  budget: {instances: 9_600}
  validation: {instances: 128, points: 5}
factors:
  model.regret: [off, on]
  model.query: [q_last, q2+q_last]
seeds: {min: 3, max: 12}
margin: 0.5
test:
  - {data: "standard:cvrp20", limit: 500, decode: multistart}
