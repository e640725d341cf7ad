"""What a Ray Tune trial runs. The process is reused, so torch and the kernels load once."""

import os
from dataclasses import dataclass, replace
from functools import cache, partial
from importlib import import_module
from typing import TYPE_CHECKING, Any

from ray import tune

from routelab.cluster.connection import restore_home
from routelab.cluster.resources import Allocation
from routelab.errors import InputError
from routelab.full_disk import FullDiskError
from routelab.garbage import importing
from routelab.study.folder import StudyFolder
from routelab.study.jobs import Job
from routelab.study.ownership import Permit
from routelab.study.reference_jobs import ReferenceJob

if TYPE_CHECKING:
    from routelab.training.loop import Progress


@dataclass(frozen=True, repr=False)
class Assignment:
    job: Job | ReferenceJob
    folder: StudyFolder
    allocation: Allocation
    permit: Permit


def reservation(config: dict[str, Any]) -> tune.PlacementGroupFactory:
    """One placement group, so a run gets all its workers or none."""
    assignment: Assignment = config["assignment"]
    share = Allocation(1, 0, 1) if isinstance(assignment.job, ReferenceJob) else assignment.allocation
    return tune.PlacementGroupFactory([{"CPU": share.cpus, "GPU": share.gpus}] * share.workers)


def run_assignment(config: dict[str, Any]) -> None:
    """Errors are reported, because Tune retries what raises. A `fatal` one ends the whole launch."""
    restore_home()
    assignment: Assignment = config["assignment"]
    job, outcome = assignment.job, dict[str, Any]()
    try:
        if isinstance(job, ReferenceJob):
            outcome["solved"] = job.solve(assignment.permit.watcher())
        else:
            _run(job, assignment)
    except Exception as error:
        if isinstance(error, FullDiskError) or (
            isinstance(error, InputError) and isinstance(job, ReferenceJob)
        ):
            outcome["fatal"] = error
        else:
            outcome["raised"] = f"{type(error).__name__}: {error}"
    if isinstance(job, Job):
        _leave_if_cuda_is_broken(job, assignment)
    tune.report({"done": True, **outcome})


def _leave_if_cuda_is_broken(job: Job, assignment: Assignment) -> None:
    """After some errors every CUDA call of a process fails. Tune then resumes the run in a new worker."""
    device = assignment.allocation.device(job.settings.engine)
    if device == "cpu":
        return
    from routelab.engines.crowding import lasting_error
    from routelab.training.engine_check import distrust_last

    if cause := lasting_error(device):
        distrust_last(cause)
        tune.report({"notice": f"a worker is replaced, and its run resumes, after this: {cause}"})
        os._exit(1)


@cache
def _load_training() -> None:
    """The driver never needs torch."""
    with importing():
        import_module("routelab.study.trial")


def _run(job: Job, assignment: Assignment) -> None:
    _load_training()
    from routelab.cluster.data_parallel import see_other_cards, train_together
    from routelab.study.trial import Trial

    def observe(progress: "Progress") -> None:
        # A report waits for the driver's decision, so only a run that can be pruned sends any.
        if job.role == "tuning" and progress.validation_index is not None:
            tune.report(
                {"validation_index": progress.validation_index, "cost": progress.metrics["validation/cost"]}
            )

    allocation = assignment.allocation
    trial = Trial(
        job,
        assignment.folder.run(job.key),
        assignment.folder,
        device=allocation.device(job.settings.engine),
        threads=allocation.cpus,
        observe=observe,
        should_stop=assignment.permit.watcher(),
        reserved=allocation.provenance,
        notice=lambda text: tune.report({"notice": text}),
    )
    if allocation.workers > 1:
        see_other_cards()
        trial = replace(trial, train=partial(train_together, allocation))
    trial.run()
