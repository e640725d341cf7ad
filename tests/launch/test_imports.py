"""What a launch must not import, because each process would pay a second or more for it."""

import subprocess
import sys

RUNS = """
import sys
from pathlib import Path
from routelab.launch import loop
from routelab.study.folder import RunFolder
from routelab.study.plan import plan_run

print(sorted({"torch", "mlflow", "ray"} & set(sys.modules)))
from routelab.study.trial import Trial

for optimiser in ("adam", "soap"):
    job = plan_run(Path("run.yaml"), ["engine=auto", "budget.instances=32", f"train.optimiser={optimiser}"])
    Trial(job, RunFolder(Path(optimiser))).run()
print("torch._dynamo" in sys.modules)
"""


def test_the_driver_starts_light_and_a_cpu_run_needs_no_compiler_of_torch(workplace):
    done = subprocess.run([sys.executable, "-c", RUNS], capture_output=True, text=True)
    assert done.stdout == "[]\nFalse\n", done.stdout + done.stderr
