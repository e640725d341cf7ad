# Which terms does the decoder's query need? q_last is the current node with the remaining load,
# q1 the mean of all nodes, and q2 the depot.
name: decoder_query
run:
  preset: compact
  problem: {name: cvrp, size: 20}
  budget: {instances: 9_600}
  validation: {instances: 128, points: 5}
factors:
  model.query: [q_last, q1+q_last, q2+q_last, q1+q2+q_last]
seeds: {min: 3, max: 12}
margin: 0.5
test:
  - {data: "standard:cvrp20", limit: 500, decode: multistart}
