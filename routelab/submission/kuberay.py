"""The Kubernetes objects that run a study: a RayJob, and a ConfigMap with the study's files."""

import base64
import json
import secrets
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

import yaml

from routelab.cluster.connection import BOOTSTRAP_FILE, NO_REPORTS
from routelab.errors import InputError
from routelab.submission.bundle import ARCHIVE, Order
from routelab.submission.ray_jobs import JOB_ENVIRONMENT
from routelab.submission.schedulers import Machines, job_name
from routelab.tracking import URI_VARIABLE
from routelab.tracking.location import public_uri

MOST_BYTES = 900_000  # a ConfigMap holds 1 MiB
SHARED = Path("/shared")  # where every pod mounts the volume
_HOME = "/home/ray-daemons"


@dataclass(frozen=True)
class Pods:
    image: str
    volume: str  # a PersistentVolumeClaim that many nodes can write to
    secret: str | None  # its keys become the head's environment


def manifest(order: Order, archive: bytes, machines: Machines, pods: Pods, tracking_uri: str | None) -> str:
    """Users' text travels in the archive, so that neither a shell nor Kubernetes expands it."""
    if not order.out.is_relative_to(SHARED):
        raise InputError(f"--out {order.out}: pods keep only what lies under {SHARED}, the shared volume")
    if tracking_uri and public_uri(tracking_uri) != tracking_uri:
        raise InputError(
            "--tracking-uri: a manifest must not hold credentials."
            f" Store the URI as {URI_VARIABLE} in a Kubernetes secret, and name that with --secret"
        )
    name = f"{job_name(order.name)}-{secrets.token_hex(3)}"
    head = _pod(name, pods, cpus=1, gpus=0)
    [driver] = head["spec"]["containers"]
    if tracking_uri:  # Kubernetes reads $$ as $, and expands $(NAME)
        driver["env"].append({"name": URI_VARIABLE, "value": tracking_uri.replace("$", "$$")})
    if pods.secret:
        driver["envFrom"] = [{"secretRef": {"name": pods.secret}}]
    files = {
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": {"name": name},
        "data": {BOOTSTRAP_FILE: "{}"},
        "binaryData": {ARCHIVE: base64.b64encode(archive).decode()},
    }
    workers = {
        "groupName": "workers",
        **dict.fromkeys(("replicas", "minReplicas", "maxReplicas"), machines.nodes),
        "rayStartParams": {"num-cpus": str(machines.cpus)},
        "template": _pod(name, pods, machines.cpus, machines.gpus),
    }
    job = {
        "apiVersion": "ray.io/v1",
        "kind": "RayJob",
        "metadata": {"name": name},
        "spec": {
            "entrypoint": f"python -m routelab run-bundle /study/{ARCHIVE}",
            "runtimeEnvYAML": json.dumps({"env_vars": JOB_ENVIRONMENT}),
            "shutdownAfterJobFinishes": True,
            "backoffLimit": 2,  # a lost head gets a new cluster, which resumes
            "rayClusterSpec": {
                "rayVersion": version("ray"),
                "authOptions": {"mode": "token"},
                "headGroupSpec": {"rayStartParams": {"num-cpus": "0"}, "template": head},
                "workerGroupSpecs": [workers],
            },
        },
    }
    return yaml.safe_dump_all([files, job], sort_keys=False)


def _pod(name: str, pods: Pods, cpus: int, gpus: int) -> dict[str, Any]:
    size = {"cpu": cpus, "memory": f"{2 + 2 * cpus}Gi"} | ({"nvidia.com/gpu": gpus} if gpus else {})
    container = {
        "name": "ray",
        "image": pods.image,
        "env": [{"name": key, "value": value} for key, value in (NO_REPORTS | {"HOME": _HOME}).items()],
        "resources": {"requests": size, "limits": dict(size)},
        "volumeMounts": [
            {"name": "shared", "mountPath": str(SHARED)},
            {"name": "study", "mountPath": "/study"},
            {"name": "home", "mountPath": _HOME},
            {"name": "study", "mountPath": f"{_HOME}/{BOOTSTRAP_FILE}", "subPath": BOOTSTRAP_FILE},
        ],
    }
    volumes = [
        {"name": "shared", "persistentVolumeClaim": {"claimName": pods.volume}},
        {"name": "study", "configMap": {"name": name}},
        {"name": "home", "emptyDir": {}},
    ]
    # 1000 is the image's user.
    return {"spec": {"securityContext": {"fsGroup": 1000}, "containers": [container], "volumes": volumes}}
