"""What Slurm and Kubernetes are asked for, and handing it to their programs."""

import re
import shutil
import subprocess
from dataclasses import dataclass

from routelab.errors import InputError

ANSWER_SECONDS = 25


@dataclass(frozen=True)
class Machines:
    nodes: int
    cpus: int  # of each node
    gpus: int


def job_name(study_name: str) -> str:
    """Safe in a script, and short enough for Kubernetes to add its suffixes."""
    return "-".join(["routelab", *re.findall("[a-z0-9]+", study_name.lower())])[:28].rstrip("-")


def checked(option: str, value: str, pattern: str, example: str) -> str:
    if not re.fullmatch(pattern, value, re.ASCII):
        raise InputError(f"{option} {value!r}: expected something like {example}")
    return value


def hand_over(command: list[str], text: str, environment: dict[str, str] | None = None) -> str:
    """Pipe `text` into a scheduler's program, and return what it prints."""
    program = command[0]
    if not shutil.which(program):
        raise InputError(f"{program} is not on PATH; submit where it is, or print the job with --dry-run")
    try:
        done = subprocess.run(
            command,
            input=text,
            env=environment,
            capture_output=True,
            text=True,
            timeout=ANSWER_SECONDS,
            check=False,
        )
    except subprocess.TimeoutExpired:
        raise InputError(f"{program}: no answer from the cluster within {ANSWER_SECONDS} seconds") from None
    if done.returncode:
        raise InputError(f"{program} refused the job: {done.stderr.strip()}")
    return done.stdout.strip()
