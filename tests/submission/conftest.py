from tests.mlflow_fixtures import empty_store, with_store  # noqa: F401
from tests.study_fixtures import routelab, workplace  # noqa: F401
