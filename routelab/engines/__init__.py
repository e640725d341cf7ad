"""Rollouts and their gradients. The plain engine defines the result."""
