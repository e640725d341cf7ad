# Does extra weight on the best trajectory help, and how much of it?
plugins: [leader_loss.py]
run:
  budget: {instances: 6400}
  train: {loss: leader}
factors:
  train.options.leader.boost: [1, 4, 16]   # 1 is plain REINFORCE
test:
  - {data: "standard:cvrp20", limit: 500}
