"""The two-pass engine for NVIDIA GPUs.

A move is two kernels, attention and choice, and then the problem's own step. Each leaves a record per
trajectory, and records are numbered move * trajectories + trajectory within an instance. The gradient
pass works on all that matter at once. The number of moves made stays on the device, so every tensor has a
fixed shape and a whole training step replays from CUDA graphs.
"""
