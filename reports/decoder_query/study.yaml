# ablations/decoder_query.yaml with preset pomo and five seeds, at the budget that 40 minutes of two cores allow.
extends: ../../ablations/decoder_query.yaml
name: decoder_query_long
run:
  preset: pomo
  budget: {instances: 72_000}
  train: {schedule: steps}  # a lower rate at the end, so that the last updates add less noise
  validation: {instances: 256, points: 10}
seeds: 5
margin: null
test:
  - {data: "standard:cvrp20", limit: 1000, decode: multistart}
