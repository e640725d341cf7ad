"""What a Ray Tune trial runs. The process is reused, so torch and the kernels load once."""

import contextlib
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any

from ray import tune

from routelab.cluster.connection import restore_home
from routelab.cluster.resources import Allocation
from routelab.study.folder import StudyFolder
from routelab.study.jobs import Job
from routelab.study.ownership import Permit

if TYPE_CHECKING:
    from routelab.training.loop import Progress


@dataclass(frozen=True, repr=False)
class Assignment:
    job: Job
    folder: StudyFolder
    allocation: Allocation
    permit: Permit


def run_assignment(config: dict[str, Any]) -> None:
    restore_home()
    from routelab.cluster.crew import train_together
    from routelab.study.trial import Trial  # the driver never needs torch

    assignment: Assignment = config["assignment"]
    job, allocation = assignment.job, assignment.allocation

    def observe(progress: "Progress") -> None:
        # A report waits for the driver's decision, so only a run that can be pruned sends any.
        if job.role == "tuning" and progress.validation_index is not None:
            tune.report(
                {"validation_index": progress.validation_index, "cost": progress.metrics["validation/cost"]}
            )

    trial = Trial(
        job,
        assignment.folder.run(job.key),
        assignment.folder,
        device=allocation.device(job.settings.engine),
        threads=allocation.cpus,
        observe=observe,
        should_stop=assignment.permit.watcher(),
        reserved=allocation.provenance,
    )
    if allocation.workers > 1:
        trial = replace(trial, train=partial(train_together, allocation))
    # The record has the error. Raising it would make Tune retry, which is for dead workers only.
    with contextlib.suppress(Exception):
        trial.run()
    tune.report({"done": True})
