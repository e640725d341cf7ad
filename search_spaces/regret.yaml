# The regret mechanism's own settings, for the arms that have it, and the rate for every arm.
train.lr: {log: [3e-5, 1e-2]}
train.regret_weight: {float: [0, 2], when: {model.regret: on}}
train.count_undone: {choice: [off, on], when: {model.regret: on}}
