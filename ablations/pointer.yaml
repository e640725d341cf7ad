# The LSTM pointer network against the attention model, as in Kool et al.: both choose their first move,
# train against a greedy rollout and are decoded greedily.
name: pointer
run:
  preset: am
  problem: {name: tsp, size: 20}
  budget: {instances: 38_400}
  train: {batch_size: 128, rollout_instances: 256}
  validation: {decode: greedy, points: 5}
arms:
  attention: {}
  pointer: {model.policy: pointer, train.lr: 1e-3}   # an LSTM needs a higher rate
seeds: {min: 3, max: 12}
margin: 0.5
test:
  - {data: "standard:tsp20", limit: 500, decode: greedy}
