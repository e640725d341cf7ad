"""Baselines, the loss, checkpoints and the training loop."""
