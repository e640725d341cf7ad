"""Checks the cuda engine on a GPU and times it beside plain: python benchmarks/gpu.py [PART...]

The default parts end within eight minutes. Each job is a process of its own, because a CUDA error spoils
the process that meets it: a failure is reported and the rest goes on. --tiny tries the script on a CPU.
Needs torch, Triton, SciPy, pytest, hypothesis and pydantic, and not routelab's other dependencies.
"""

import argparse
import os
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
WORKLOADS = ["cvrp100", "cvrp20", "tsp100", "mtvrp50", "compact-cvrp100", "am-cvrp20"]
PARITIES = [f"parity:{name}" for name in (*WORKLOADS, "regret-cvrp50", "op50", "cvrp100:bfloat16")]
# A part is a list of (seconds allowed, jobs that run side by side). Checks fill the compilers' caches.
PARTS = {
    "check": [(130, ["traces", "tests", "replays", "large_parity", *PARITIES])],
    "time": [(90, [":".join(["timing", *WORKLOADS])]), (40, ["evaluation_timing"])],
    "packed": [(70, ["packed"])],
    "learn": [(170, ["learn:plain", "learn:cuda", "learn:long"])],
    "profile": [(90, ["profile:cvrp100"])],
    "tune": [(400, ["tune"])],
}
DEFAULT = ["check", "time", "packed", "learn"]


def run_together(jobs, seconds, options):
    """Prints each job's output, and returns the jobs that failed."""
    path = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    environment = os.environ | {"PYTHONPATH": path, "PYTHONUNBUFFERED": "1", "OMP_NUM_THREADS": "1"}
    started, running, failed = time.monotonic(), [], []
    try:
        for job in jobs:
            log = tempfile.TemporaryFile("w+")  # noqa: SIM115
            command = [sys.executable, ROOT / "benchmarks" / "gpu_jobs.py", job, *options]
            process = subprocess.Popen(
                command, stdout=log, stderr=log, cwd=ROOT, env=environment, start_new_session=True
            )
            running.append((job, process, log))
        for job, process, log in running:
            with suppress(subprocess.TimeoutExpired):
                process.wait(max(0, started + seconds - time.monotonic()))
            verdict = {0: "ok", None: "OUT OF TIME"}.get(process.poll(), "FAILED")
            log.seek(0)
            lines = log.read().splitlines()[-(80 if verdict == "ok" else 25) :]
            print(f"== {job}: {verdict} at {time.monotonic() - started:.0f} s", *lines, sep="\n", flush=True)
            failed += [job] * (verdict != "ok")
    finally:
        for _, process, log in running:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
                process.wait()
            log.close()
    return failed


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, epilog="Other options go to the jobs: see benchmarks/gpu_jobs.py --help."
    )
    parser.add_argument(
        "parts", nargs="*", default=DEFAULT, help=f"{', '.join(PARTS)}, or a job: timing:cvrp20"
    )
    parser.add_argument("--limit", type=float, default=470, help="seconds for everything")
    arguments, options = parser.parse_known_args()
    stages = [stage for part in arguments.parts for stage in PARTS.get(part, [(arguments.limit, [part])])]
    if "--tiny" in options:  # a CPU has no room for jobs side by side
        stages = [(arguments.limit, [job]) for _, jobs in stages for job in jobs]

    deadline = time.monotonic() + arguments.limit
    if run_together(["machine"], 60, options):
        return 2
    failed = []
    for seconds, jobs in stages:
        failed += run_together(jobs, min(seconds, deadline - time.monotonic()), options)
    print(f"Failed: {', '.join(failed)}" if failed else "Every job passed.")
    return int(bool(failed))


if __name__ == "__main__":
    sys.exit(main())
