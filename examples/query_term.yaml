# Does the decoder gain from knowing how unusual the current node is?
plugins: [query_term.py]
run:
  budget: {instances: 6400}
arms:
  q_last: {}
  contrast to the mean: {model.query: q_contrast+q_last}
  contrast to the maximum: {model.query: q_contrast+q_last, model.options.q_contrast.pool: max}
test:
  - {data: "standard:cvrp20", limit: 500}
