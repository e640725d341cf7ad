"""The clock that training time is read from."""

import time
from pathlib import Path

_SCHEDULER_STATISTICS = Path("/proc/thread-self/schedstat")  # Linux: running, waiting (ns), time slices


def working_seconds() -> float:
    """Wall-clock time, less what this thread spent waiting for a core that other work held."""
    waited = int(_SCHEDULER_STATISTICS.read_bytes().split()[1]) if _SCHEDULER_STATISTICS.exists() else 0
    return time.perf_counter() - waited / 1e9
