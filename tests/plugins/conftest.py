from tests.mlflow_fixtures import empty_store, with_store  # noqa: F401
from tests.plugins.workshop import examples  # noqa: F401
