from urllib.parse import quote

import pytest
from hypothesis import given
from hypothesis import strategies as st

from routelab.errors import InputError
from routelab.tracking.location import check_uri, public_uri, without_credentials


@pytest.mark.parametrize(
    ("uri", "public"),
    [
        ("https://ann:p@ss@host:5000/mlflow", "https://host:5000/mlflow"),
        ("https://token@host", "https://host"),
        (
            "postgresql://host/db?user=ann&password=a@b&sslmode=require",
            "postgresql://host/db?sslmode=require",
        ),
        ("postgresql+psycopg://ann:pw@/db?host=/run/pg", "postgresql+psycopg:///db?host=/run/pg"),
        ("sqlite:////home/ann@lab/mlflow.db", "sqlite:////home/ann@lab/mlflow.db"),
    ],
)
def test_public_uri(uri, public):
    assert public_uri(uri) == public


@given(st.text())
def test_no_password_survives_in_a_message(ending):
    password = f"hunter2{ending}"
    uri = f"postgresql://ann:{quote(password, safe='')}@host/db"
    assert "hunter2" not in without_credentials(f"cannot reach {uri} with '{password}'", uri)


@pytest.mark.parametrize(
    "uri", ["mlruns", "file:///runs", "ann:hunter2@host:5000", "http://ann:hunter2/x@host"]
)
def test_a_malformed_uri_is_refused_without_its_password(uri):
    with pytest.raises(InputError, match="--tracking-uri") as error:
        check_uri(uri)
    assert "hunter2" not in str(error.value)


@pytest.mark.parametrize("uri", ["databricks", "databricks://profile"])
def test_databricks_is_refused(uri):
    with pytest.raises(InputError, match="Databricks is not supported"):
        check_uri(uri)
