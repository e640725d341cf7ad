"""The schema of an MLflow database. MLflow's client migrates an older one merely by opening it."""

from functools import cache

import sqlalchemy
from mlflow.store.db import utils as mlflow_schema

from routelab.errors import InputError
from routelab.tracking.failures import WrongStoreError
from routelab.tracking.location import public_uri


@cache
def installed_revision() -> str:
    return str(mlflow_schema._get_latest_schema_revision())  # type: ignore[no-untyped-call]


def stored_revision(uri: str) -> str | None:
    """None for a database that no MLflow has set up."""
    # An engine of our own, since MLflow's takes 100 seconds to give up on a database that is down.
    with _engine(uri).connect() as connection:
        tables = sqlalchemy.inspect(connection).get_table_names()
        if "alembic_version" in tables:
            return str(connection.scalar(sqlalchemy.text("SELECT version_num FROM alembic_version")))
    return "unversioned" if "experiments" in tables else None


def check_schema(uri: str, *, create: bool) -> None:
    """Refuse a database that MLflow would change on opening it. `create` lets it set up an empty one."""
    revision, where = stored_revision(uri), f"MLflow at {public_uri(uri)}"
    if revision is None and not create:
        raise InputError(f"{where}: this database holds no MLflow store")
    if revision not in (None, installed_revision()):
        raise WrongStoreError(
            f"{where}: the database has schema {revision}, and the installed MLflow needs"
            f" {installed_revision()}. It is left as it is, since its owner's MLflow could not open it after"
            " a migration. Give the address of its server as --tracking-uri, or use another store."
        )


def upgrade(uri: str) -> None:
    """What `mlflow db upgrade` does."""
    mlflow_schema._upgrade_db(_engine(uri))  # type: ignore[no-untyped-call]


def _engine(uri: str) -> sqlalchemy.Engine:
    return sqlalchemy.create_engine(uri, poolclass=sqlalchemy.NullPool)
