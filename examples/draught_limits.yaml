# Does regret help when the order of the ports matters?
plugins: [draught_limits.py]
run:
  preset: compact
  problem: {name: draught, size: 20}
  budget: {instances: 6400}
factors:
  model.regret: [off, on]
test:
  - {data: "uniform:draught20", limit: 500, reference: none}   # no solver knows this problem
