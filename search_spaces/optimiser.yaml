# How the policy is trained. It applies to every preset and problem.
train.lr: {log: [3e-5, 3e-3]}
train.batch_size: {log_int: [8, 128]}
train.optimiser: {choice: [adam, adamw]}
train.weight_decay: {log: [1e-7, 1e-3]}
train.normalise_advantages: {choice: [off, on]}
train.clip_norm: {choice: [null, 1.0]}
train.schedule: {choice: [constant, steps, cosine]}
train.warmup: {float: [0, 0.1], when: {train.schedule: cosine}}
