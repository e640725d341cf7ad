# Does a distance term in the logits help, and does ours beat the built-in one?
plugins: [distance_bias.py]
run:
  budget: {instances: 6400}
factors:
  model.logit_bias: [none, log_distance, nearness]
test:
  - {data: "standard:cvrp20", limit: 500}
