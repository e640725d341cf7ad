"""Which code produced a run."""

import subprocess
import sys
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


def imported_packages(settings: RunSettings) -> dict[str, str]:
    """The versions of the installed packages that the run's plug-ins import."""
    names = {name for part in settings.parts if part.plugin for name in part.plugin.installed} - {"torch"}
    return {found: version(found) for name in sorted(names) for found in _distributions().get(name, ())}
