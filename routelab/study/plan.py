"""A study as a checked list of runs. It writes nothing. Only checkpoints and plug-ins need torch."""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from routelab.config.arms import Arm, changed_settings, effective_settings, shown
from routelab.config.loading import Study, load_run, load_study
from routelab.config.registry import Registry
from routelab.config.scoring import ScoringSettings
from routelab.config.spaces import with_values
from routelab.errors import InputError
from routelab.evaluation.references import PendingReferences
from routelab.evaluation.solver import Solver
from routelab.instances.datasets import load_test_data
from routelab.study.continuation import stable_instances
from routelab.study.folder import RunFolder, StudyFolder
from routelab.study.jobs import Job
from routelab.study.keys import chained_key, lineage_keys, run_key, run_keys, scoring_key, search_key
from routelab.study.looks import earlier_reports, reported_looks
from routelab.study.records import ArmRecord, Look, Manifest, ScoringRecord, SearchPlan
from routelab.study.run_files import read_notices, read_record
from routelab.study.searches import Trials


@dataclass(frozen=True)
class Plan:
    study: Study
    tests: dict[str, ScoringSettings]  # by scoring key
    jobs: list[Job]  # every arm that needs no search with every seed that it may take, one seed after another
    notices: list[str]

    @property
    def registry(self) -> Registry:
        return self.study.control.settings.registry

    @property
    def solver(self) -> Solver:
        return _solver(self.study.control)

    @property
    def name(self) -> str:
        return self.study.settings.name

    @cached_property
    def search_keys(self) -> dict[str, str]:
        """By the name of each tuned arm."""
        search = self.study.search
        return {name: search_key(search, arm) for name, arm in search.arms.items()} if search else {}

    @property
    def digest(self) -> str:
        """Of its runs, searches and tests. A job on a cluster must find the same as its submitter did."""
        keys = sorted([*self.tests, *self.search_keys.values(), *(job.key for job in self.jobs)])
        return hashlib.sha256(repr((keys, self.study.looks)).encode()).hexdigest()[:16]

    def searches(self, folder: StudyFolder | None) -> dict[str, Trials]:
        wanted = self.study.search.settings.trials if self.study.search else 0
        return {
            name: Trials.read(folder, key, wanted) if folder else Trials(wanted, [])
            for name, key in self.search_keys.items()
        }

    def trials_left(self, folder: StudyFolder) -> dict[str, int]:
        """Of each arm whose search has not ended."""
        return {name: trials.left for name, trials in self.searches(folder).items() if trials.left}

    @property
    def reused(self) -> list[StudyFolder]:
        return [StudyFolder(path) for path in self.study.reuse]

    def known_jobs(self, folder: StudyFolder | None, *, most: bool = False) -> list[Job]:
        """Those of the rounds so far and of the searches that have ended. `most` adds later rounds."""
        jobs = self._all_jobs(folder)
        if not self.study.looks:
            return jobs
        from routelab.study.rounds import seed_counts  # SciPy is slow to import

        counts = seed_counts(self._whole_manifest(folder), folder)
        return [job for job in jobs if job.seed < (counts[job.arm].most if most else counts[job.arm].now)]

    def manifest(self, folder: StudyFolder | None = None) -> Manifest:
        """Without a folder, no search or round has ended."""
        manifest = self._whole_manifest(folder)
        if manifest.looks:
            from routelab.study.rounds import seed_counts

            counts = seed_counts(manifest, folder)
            manifest.seeds = manifest.seeds[: counts[manifest.control].now]
            for arm in manifest.arms:
                arm.run_keys = {seed: arm.run_keys[seed] for seed in manifest.seeds[: counts[arm.name].now]}
        return manifest

    def reported_looks(self, folder: StudyFolder | None) -> list[Look]:
        return reported_looks([*([folder] if folder else []), *self.reused])

    def _all_jobs(self, folder: StudyFolder | None) -> list[Job]:
        searches = self.searches(folder)
        tuned = [
            with_values(arm, best.values)
            for arm in self.study.arms
            if arm.name in searches and (best := searches[arm.name].chosen)
        ]
        return [*self.jobs, *_jobs(tuned, self.study, self.tests)]

    def _whole_manifest(self, folder: StudyFolder | None) -> Manifest:
        """With every run up to the last look."""
        study, search = self.study, self.study.search
        arms = {
            arm.name: ArmRecord(
                name=arm.name,
                levels=arm.levels,
                settings=arm.flat_settings,
                run_keys=dict.fromkeys(study.settings.seeds),
                search=self.search_keys.get(arm.name),
                given=arm.given.values if arm.name in self.search_keys else {},
            )
            for arm in study.arms
        }
        for name, trials in self.searches(folder).items():
            arms[name].untunable = trials.failure
        for job in self._all_jobs(folder):
            arms[job.arm].run_keys[job.seed] = job.key
            if job.arm in self.search_keys:
                arms[job.arm].settings = job.flat_settings
        manifest = Manifest(
            name=self.name,
            factors={
                factor: list(dict.fromkeys(arm.levels[factor] for arm in study.arms))
                for factor in study.control.levels
            },
            control=study.control.name,
            seeds=study.settings.seeds,
            looks=list(study.looks),
            primary=[key for key, test in self.tests.items() if test in study.primary],
            margin=study.settings.margin,
            arms=list(arms.values()),
            search=SearchPlan(**search.settings.model_dump(exclude={"space"}), space=search.space)
            if search
            else None,
            tests=[
                ScoringRecord(
                    name=test.title,
                    key=key,
                    data=test.data,
                    decoding=test.label,
                    notices=read_notices(folder, key),
                )
                for key, test in self.tests.items()
            ],
            plugins=[plugin.path for plugin in self.registry.plugins],
            labels=study.labels,
            maximises=study.control.settings.problem.definition.maximises,
        )
        history = self.reported_looks(folder)
        for record in manifest.arms:
            record.earlier_reports = earlier_reports(manifest, record, history, study.document)
        return manifest

    def differences(self, arm: Arm) -> dict[str, str]:
        """The resolved settings in which an arm differs from the control."""
        control = effective_settings(self.study.control)
        changed = changed_settings(control, effective_settings(arm))
        return {key: shown(value) for key, (_, value) in changed.items()}

    def has_work(self, folder: StudyFolder, *, retry_failed: bool = False) -> bool:
        return bool(self.trials_left(folder) or self.missing_jobs(folder, retry_failed=retry_failed))

    def missing_jobs(
        self, folder: StudyFolder, *, retry_failed: bool = False, most: bool = False
    ) -> list[Job]:
        missing: dict[
            str, Job
        ] = {}  # a search that keeps an arm's own settings leads to its untuned twin's runs
        for known in self.known_jobs(folder, most=most):
            job, needs_policy = known, False
            while _is_missing(job, folder.run(job.key), retry_failed, needs_policy):
                missing[job.key] = job
                if job.parent is None or folder.run(job.key).policy.exists():
                    break
                job, needs_policy = job.parent, True
        return list(missing.values())


def _solver(arm: Arm) -> Solver:
    problem = arm.settings.problem
    return Solver.for_problem(problem.name, problem.options, problem.registry)


def _shared_solver(arms: Sequence[Arm], test: ScoringSettings) -> Solver:
    """A test has one set of references, so they must answer every arm's problem."""
    solvers = {solver.key: (arm.name, solver) for arm in arms for solver in [_solver(arm)]}
    if test.reference == "auto" and len(solvers) > 1:
        first, second, *_ = (name for name, _ in solvers.values())
        raise InputError(
            f"the arms '{first}' and '{second}' solve different problems, so no one reference serves both;"
            " set reference to none, or to a table of costs"
        )
    return solvers[max(solvers)][1]


def plan_study(path: Path | Mapping[str, Any], overrides: Sequence[str] = ()) -> Plan:
    """Raises InputError for anything that would otherwise stop the study later."""
    study = load_study(path, overrides, _read_architecture)
    registry = study.control.settings.registry
    assumptions = [text for arm in study.arms for text in _check_checkpoint(arm)]
    tests: dict[str, ScoringSettings] = {}
    notices = [*study.notices, *dict.fromkeys(assumptions), *_budget_notices(study.arms)]
    variants = [*study.arms, *(study.search.variants() if study.search else ())]
    for policy in sorted({arm.settings.model.policy for arm in variants if _smoke_test(arm)}):
        notices.append(f"the policy {policy} runs on the plain engine, which is slower")
    for position, test in enumerate(study.tests):
        try:
            dataset = load_test_data(test, registry)
            solver = _shared_solver(study.arms, test)
            if test.reference not in ("auto", "none"):
                PendingReferences(dataset, test, solver)  # reads the file, and refuses a wrong one
            twin = tests.setdefault(scoring_key(test, registry, solver), test)
        except InputError as error:
            raise study.document.error(("test", position, "data"), str(error)) from None
        if twin is not test:
            raise study.document.error(("test", position), f"this repeats the test '{twin.title}'")
        for arm in study.arms:
            problem = arm.settings.problem.definition
            for posed in (
                p.instances.problem for p in dataset.parts if not problem.solves(p.instances.problem)
            ):
                cause = f"{test.data} holds {posed} data, but the arm '{arm.name}' solves the"
                raise study.document.error(("test", position, "data"), f"{cause} {problem.name}")
            if fault := problem.decoding_fault(test):
                raise study.document.error(("test", position, "decode"), fault)
        notices += [f"left out of '{test.title}': {refusal}" for refusal in dataset.refused] + dataset.notices

    tuned = study.search.arms if study.search else {}
    owners: dict[object, str] = {}
    for arm in study.arms:
        identity = (run_key(arm.settings, 0), arm.name in tuned, arm.parent and arm.parent.name)
        if (owner := owners.setdefault(identity, arm.name)) != arm.name:
            raise study.document.error(
                ("arms", arm.name), f"'{owner}' and '{arm.name}' start from copies of one file"
            )
    fixed = [arm for arm in study.arms if arm.name not in tuned]
    return Plan(study, tests, _jobs(fixed, study, tests), notices)


def _jobs(arms: list[Arm], study: Study, tests: dict[str, ScoringSettings]) -> list[Job]:
    seeds, resources = study.settings.seeds, study.settings.resources
    reused, by_arm = tuple(map(StudyFolder, study.reuse)), dict[str, list[Job]]()

    def jobs_of(arm: Arm) -> list[Job]:
        if arm.name in by_arm:
            return by_arm[arm.name]
        parents = jobs_of(arm.parent) if arm.parent else [None] * len(seeds)
        keys = run_keys(arm.settings, seeds, resources)
        lineages = lineage_keys(arm.settings, seeds) if stable_instances(arm.settings) else None
        by_arm[arm.name] = [
            Job(
                chained_key(keys[seed], parent.key if parent else None),
                arm.name,
                seed,
                arm.settings,
                arm.levels,
                tests,
                resources=resources,
                parent=parent,
                lineage=chained_key(lineages[seed], parent.key if parent else None) if lineages else None,
                reused=reused,
            )
            for seed, parent in zip(seeds, parents, strict=True)
        ]
        return by_arm[arm.name]

    return [job for same_seed in zip(*map(jobs_of, arms), strict=True) for job in same_seed]


def plan_run(
    path: Path | None,
    overrides: Sequence[str] = (),
    seed: int = 0,
    notify: Callable[[str], object] | None = None,
) -> Job:
    arm = load_run(path, overrides, _read_architecture)
    for text in _check_checkpoint(arm):
        if notify:
            notify(text)
    _smoke_test(arm)
    return Job(run_key(arm.settings, seed), arm.name, seed, arm.settings)


def _is_missing(job: Job, folder: RunFolder, retry_failed: bool, needs_policy: bool) -> bool:
    record = read_record(folder)
    if record is None:
        return True
    if record.status == "failed":
        return retry_failed or not record.would_repeat
    needed = [folder.policy] if needs_policy else [folder.scores(key) for key in job.tests]
    return record.status != "finished" or not all(path.exists() for path in needed)


def _budget_notices(arms: list[Arm]) -> list[str]:
    budgets = [arm.settings.budget.model_dump(exclude_none=True) for arm in arms]
    trained = list(dict.fromkeys(shown(budget) for budget in budgets if any(budget.values())))
    if len(trained) < 2:
        return []
    return [f"the arms have different budgets, {' and '.join(trained)}, so a difference may come from those"]


def _read_architecture(path: Path, registry: Registry) -> dict[str, Any]:
    from routelab.evaluation.policy_files import load_policy

    return load_policy(path, registry).settings.model_dump(exclude={"checkpoint"})


def _smoke_test(arm: Arm) -> bool:
    """Tries an arm's plug-ins. Returns whether its policy needs the plain engine."""
    settings = arm.settings
    if not any(part.plugin for part in settings.parts):
        return settings.model.policy == "pointer"
    from routelab.study.smoke_test import smoke_test

    return smoke_test(settings) == "plain" != settings.engine


def _check_checkpoint(arm: Arm) -> list[str]:
    """Returns what the arm assumes of another tool's checkpoint."""
    if arm.settings.model.checkpoint is None:
        return []
    from routelab.evaluation.policy_files import starting_policy

    assumptions: list[str] = []
    try:
        starting_policy(arm.settings, 0, assumptions.append)
    except InputError as error:
        raise arm.given.error(("model", "checkpoint"), str(error)) from None
    return [f"{text}; the run's settings can say otherwise" for text in assumptions]
