"""Mirroring a study's folder to MLflow, and reading it back."""

import os

URI_VARIABLE = "ROUTELAB_TRACKING_URI"  # stands in for --tracking-uri

# MLflow reads these on import, and otherwise contacts its makers' servers.
os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
os.environ["MLFLOW_MODEL_CATALOG_URI"] = ""
os.environ["MLFLOW_DISABLE_AGENT_HINT"] = "1"
os.environ["MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT"] = "true"  # its links hold the URI's password
