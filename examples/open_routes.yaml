# Does regret help when routes are open?
plugins: [open_routes.py]
run:
  problem: {name: open_cvrp, size: 20}
  budget: {instances: 6400}
factors:
  model.regret: [off, on]
test:
  - {data: "standard:cvrp20", limit: 500, reference: none}   # PyVRP would solve the closed problem
