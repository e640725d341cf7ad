"""Which code and machine produced a run."""

import os
import re
import subprocess
import sys
from contextlib import suppress
from functools import cache
from importlib.metadata import packages_distributions, version
from pathlib import Path

import routelab
from routelab.config.run import RunSettings

_distributions = cache(packages_distributions)


@cache
def software() -> dict[str, str]:
    found = {"routelab": routelab.__version__, "python": sys.version.split()[0]}
    found |= {name: version(name) for name in ("torch", "numba", "numpy")}
    checkout = Path(routelab.__file__).parents[1]
    if (checkout / ".git").exists():
        describe = [
            "git",
            "-C",
            str(checkout),
            "describe",
            "--always",
            "--dirty",
            "--abbrev=12",
            "--exclude=*",
        ]
        try:
            found["commit"] = subprocess.check_output(describe, text=True, stderr=subprocess.DEVNULL).strip()
        except (OSError, subprocess.CalledProcessError):
            found["commit"] = "unknown"
    return found


def hardware(with_gpus: bool) -> dict[str, str]:
    """The models of this machine's processor and GPUs. It needs no torch, so that a driver can ask too."""
    found = {"processor": os.uname().machine}
    with suppress(OSError, subprocess.CalledProcessError):
        if sys.platform == "darwin":
            models = [
                subprocess.check_output(["sysctl", "-n", "machdep.cpu.brand_string"], text=True).strip()
            ]
        else:  # ARM processors have a part number in place of a name
            models = re.findall(r"(?m)^(?:model name|CPU part)\s*: (.+)", Path("/proc/cpuinfo").read_text())
        found["processor"] = ", ".join(sorted(set(models))) or found["processor"]
    with suppress(OSError, subprocess.CalledProcessError):
        if with_gpus:
            listing = subprocess.check_output(["nvidia-smi", "-L"], text=True)
            found["gpu"] = ", ".join(sorted(set(re.findall(r"GPU \d+: (.+) \(UUID", listing))))
    return found


def imported_packages(settings: RunSettings) -> dict[str, str]:
    """The versions of the installed packages that the run's plug-ins import."""
    names = {name for part in settings.parts if part.plugin for name in part.plugin.installed} - {"torch"}
    return {found: version(found) for name in sorted(names) for found in _distributions().get(name, ())}
