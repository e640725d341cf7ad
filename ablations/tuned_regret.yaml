# Does the regret action help when each arm has a learning rate of its own? Both get 12 trials, and
# the regret arm's trials also vary the mechanism's settings.
name: tuned_regret
run:
  preset: compact
  problem: {name: cvrp, size: 20}
  model: {query: q2+q_last}
  budget: {instances: 8_640}
  validation: {instances: 256, points: 9}
factors:
  model.regret: [off, on]
search: {space: ../search_spaces/regret.yaml, trials: 12}
seeds: {min: 3, max: 12}
margin: 0.5
test:
  - {data: "standard:cvrp20", limit: 500, decode: multistart}
