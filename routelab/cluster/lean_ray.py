"""Starting and stopping a private Ray in a fraction of the time. Ray has no options for any of this.

These are private names of Ray, which is why its version has a ceiling.
"""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from unittest.mock import patch

from ray import _raylet
from ray._private import ray_constants, services, utils
from ray._private.node import Node

_AGENT_PORTS = ("METRICS_AGENT_PORT_NAME", "METRICS_EXPORT_PORT_NAME", "DASHBOARD_AGENT_LISTEN_PORT_NAME")
_NO_PORT = -1  # as in an installation of Ray without its dashboard


@contextmanager
def without_monitoring(meanwhile: Callable[[], None]) -> Iterator[None]:
    """Leaves out the autoscaler, the usage reporter, the log monitor and the dashboard's agent.

    One machine needs none of them, and each is a Python process that takes a second to start.
    `meanwhile` is called while the daemons that remain are starting.
    """
    start_raylet, python = Node.start_raylet, services._build_python_executable_command_memory_profileable

    def start_without_agent(node: Any, *arguments: Any) -> None:
        for port in _AGENT_PORTS:  # the raylet waits for these
            _raylet.persist_port(node._session_dir, node._node_id, getattr(_raylet, port), _NO_PORT)  # type: ignore[attr-defined]
        start_raylet(node, *arguments)
        meanwhile()

    def command(component: str, *arguments: Any, **options: Any) -> Any:
        if component == ray_constants.PROCESS_TYPE_DASHBOARD_AGENT:
            return [sys.executable, "-IS", str(Path(__file__).with_name("idle_agent.py"))]
        return python(component, *arguments, **options)

    starters = ("start_monitor", "start_api_server", "start_log_monitor")
    replaced: dict[str, Any] = dict.fromkeys(starters, lambda *arguments, **options: None)
    with (
        patch.multiple(Node, start_raylet=start_without_agent, **replaced),
        patch.object(services, python.__name__, command),
        patch.object(utils, "get_dashboard_dependency_error", ImportError),  # it would import them all
    ):
        yield


@contextmanager
def without_grace() -> Iterator[None]:
    """Ray would wait a second for each daemon to heed SIGTERM, which ours block."""
    kill_all = Node.kill_all_processes
    with patch.object(
        Node,
        "kill_all_processes",
        lambda node, **options: kill_all(node, **options | {"allow_graceful": False}),
    ):
        yield
