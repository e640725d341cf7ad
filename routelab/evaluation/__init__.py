"""Decoding modes, augmentation, reference costs and policy files."""
