"""Running a study through Ray's Jobs API."""

import asyncio
import os
import secrets
import shlex
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from routelab.errors import InputError, RunError
from routelab.submission.bundle import ARCHIVE, URI_FILE, Order
from routelab.tracking.location import public_uri

MOST_BYTES = 90 * 2**20  # Ray takes 100 MiB
CONNECT_SECONDS = 10
# Ray would kill a stopped job after 3 s, too soon for its checkpoints.
JOB_ENVIRONMENT = {"RAY_JOB_STOP_WAIT_TIME_S": "120", "PYTHONUNBUFFERED": "1"}


def request(order: Order) -> dict[str, Any]:
    """Users' text travels in the archive, so that no shell reads it."""
    return {
        "entrypoint": f"exec {shlex.join(['python', '-m', 'routelab', 'run-bundle', ARCHIVE])}",
        "metadata": {"routelab.study": order.name, "routelab.out": str(order.out)},
        "runtime_env": {"env_vars": JOB_ENVIRONMENT},
    }


class RayJobs:
    """One cluster's jobs. Ray reads the token from RAY_AUTH_TOKEN or ~/.ray/auth_token."""

    def __init__(self, address: str) -> None:
        self._address = public_uri(address)
        if not address.startswith(("http://", "https://")):
            raise InputError(f"--address {self._address}: expected the dashboard, as in http://HOST:8265")
        os.environ.setdefault("RAY_AUTH_MODE", "token")
        for name in ("RAY_ADDRESS", "RAY_API_SERVER_ADDRESS"):  # Ray lets these overrule an argument
            os.environ.pop(name, None)
        from ray.job_submission import JobSubmissionClient

        class Client(JobSubmissionClient):
            def _do_request(self, method: str, endpoint: str, **options: Any) -> Any:
                patience = CONNECT_SECONDS if endpoint == "/api/version" else 300
                return super()._do_request(method, endpoint, timeout=(CONNECT_SECONDS, patience), **options)

        with self._explained():
            _ = urlsplit(address).port
            self._client = Client(address)

    def submit(self, order: Order, archive: bytes, tracking_uri: str | None) -> str:
        sent = request(order)
        with tempfile.TemporaryDirectory() as upload, self._explained():
            Path(upload, ARCHIVE).write_bytes(archive)
            if tracking_uri:  # Ray logs a job's command and environment
                Path(upload, URI_FILE).write_text(tracking_uri, encoding="utf-8")
            sent["runtime_env"]["working_dir"] = upload
            return self._client.submit_job(submission_id=f"routelab-{secrets.token_hex(4)}", **sent)

    def find(self, order: Order) -> str:
        """The job at work in the order's folder, or else the latest that was."""
        with self._explained():
            jobs = [
                j
                for j in self._client.list_jobs()
                if (j.metadata or {}).get("routelab.out") == str(order.out)
            ]
        if not jobs:
            raise InputError(f"{self._address} has no job that writes to {order.out}")
        return str(
            max(jobs, key=lambda job: (not job.status.is_terminal(), job.start_time or 0)).submission_id
        )

    def status(self, job: str) -> str:
        with self._explained():
            return str(self._client.get_job_status(job).value).lower()

    def stop(self, job: str) -> None:
        """Returns once the runs have written their checkpoints."""
        with self._explained():
            self._client.stop_job(job)
            while not self._client.get_job_status(job).is_terminal():
                time.sleep(0.5)

    def follow(self, job: str) -> None:
        """Print the job's log until it ends. Raises unless it succeeded."""

        async def print_log() -> None:
            async for text in self._client.tail_job_logs(job):
                print(text, end="", flush=True)

        with self._explained():
            asyncio.run(print_log())
            info = self._client.get_job_info(job)
        if not info.status.is_terminal():
            raise RunError(f"the connection broke, but job {job} goes on; --logs follows it again")
        if info.status != "SUCCEEDED":
            # With an exit code the cause is in the log above.
            cause = f": {info.message}" if info.status == "FAILED" and info.driver_exit_code is None else ""
            error = InputError if info.driver_exit_code == 2 else RunError
            raise error(f"job {job} {info.status.value.lower()}{cause}")

    @contextmanager
    def _explained(self) -> Iterator[None]:
        from aiohttp import ClientError
        from ray.exceptions import AuthenticationError

        try:
            yield
        except AuthenticationError:
            raise InputError(
                f"--address {self._address}: no token, or a refused one; set RAY_AUTH_TOKEN to the cluster's"
            ) from None
        except (OSError, RuntimeError, ValueError, KeyError, ClientError) as error:
            cause = public_uri(str(error))
            raise InputError(
                f"--address {self._address}: no usable answer from Ray's Jobs API: {cause}"
            ) from None
