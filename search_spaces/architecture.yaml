# The network's shape. A larger network costs more per instance, so give the search a budget in
# seconds to find the best one for your time. The best rate depends on the shape, and is searched too.
model.width: {choice: [32, 64, 128, 256]}
model.layers: {int: [1, 8]}
model.heads: {choice: [2, 4, 8]}
model.head_width: {choice: [8, 16, 32]}
model.feed_forward: {int: [128, 1024], step: 128}
model.norm: {choice: [instance, batch]}
model.logit_clip: {log: [5, 50]}
train.lr: {log: [3e-5, 3e-3]}
