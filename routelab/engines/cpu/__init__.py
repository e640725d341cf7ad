"""The two-pass engine for CPUs.

Its kernels keep eight attention heads in the lanes of a vector: arrays end in (channel, lane). A head's
softmax and dot products are then lane-wise arithmetic, for any head width, with no shuffles.
More than eight heads make several groups, which follow each other along the channel axis.
Only the choice among actions keeps trajectories in the lanes.
"""
