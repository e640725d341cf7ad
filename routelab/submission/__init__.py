"""Hands a study to Slurm, Ray's Jobs API or Kubernetes, where it is then launched."""
