# ablations/baseline.yaml with preset pomo and five seeds, at a budget of half an hour on two cores.
extends: ../../ablations/baseline.yaml
name: baseline_long
run:
  preset: pomo
  budget: {instances: 128_000}
  train: {schedule: steps}  # a lower rate at the end, so that the last updates add less noise
  validation: {instances: 256, points: 10}
seeds: 5
margin: null
test:
  - {data: "standard:cvrp20", limit: 1000, decode: multistart}
