"""What `engine: auto` stands for on a GPU: the cuda engine, once that card has shown it right and faster.

The check runs in a process of its own, because a wrong kernel can crash, hang or leave CUDA unusable.
"""

import hashlib
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import cache
from importlib.metadata import distributions
from pathlib import Path

import torch
from filelock import FileLock
from pydantic import BaseModel

import routelab
from routelab.config.decoding import Decoding
from routelab.config.presets import resolve_run
from routelab.config.run import MAX_SIZE, RunSettings
from routelab.engines import catalogue
from routelab.engines.crowding import on_card, release_memory
from routelab.engines.fusing import can_fold
from routelab.engines.gpus import driver_version
from routelab.errors import CrowdedGpuError, InputError
from routelab.files import cache_folder, replacing
from routelab.isolation import CrashError, StoppedError, call_isolated, first_line
from routelab.policy.policy import Policy
from routelab.training.footprint import Footprint, measure, workload
from routelab.training.parity import compare

CHECK_SECONDS = 900  # with cold caches, compiling alone takes minutes on a slow host
TIMING_SECONDS = 0.5  # for each engine
RETRY_SECONDS = 3600  # after a check that did not pass, since the machine may have been at fault
SCORED_INSTANCES = 64
CHECKING = "checking the cuda engine against plain on this GPU, once for each shape"

Notice = Callable[[str], None]
_last_trusted: list[Path] = []  # the verdict by which this process last chose the cuda engine


class Verdict(BaseModel, frozen=True):
    engine: str
    reason: str | None = None  # why auto does not get the cuda engine
    is_right: bool = False  # the cuda engine agreed with plain, whichever was faster
    footprint: Footprint | None = None  # of `engine`; None if the run could not be measured
    details: list[str] = []

    @property
    def notice(self) -> str | None:
        return self.reason and f"auto takes the plain engine, which is slower: {self.reason}"


def checked_engine(
    settings: RunSettings, device: str, notice: Notice, agreed: str | None = None, *, is_trial: bool = False
) -> str:
    """The engine to train with. `agreed` is the one that all timed runs of a study get.

    Raises InputError if that fails its check, unless the run is a search's trial, which no table compares.
    """
    if settings.engine != "auto" or not _has_kernels(device):
        return settings.engine
    _last_trusted.clear()
    if agreed == "plain":
        return agreed
    found = verdict(settings, device, notice)
    if found.engine == "cuda" or (agreed and found.is_right):
        _last_trusted.append(_cache_path(settings, device))
        return "cuda"
    if agreed and found.reason and not is_trial:
        raise InputError(
            f"its seconds on plain would not compare with the other runs' on cuda, and {found.reason}."
            " Launch again in an hour, when the check is repeated, or set engine to plain for all arms"
        )
    if found.notice:
        notice(found.notice)
    return found.engine


def scoring_engine(policy: Policy, nodes: int, decoding: Decoding, engine: str, notice: Notice) -> str:
    """The engine to solve instances of up to so many nodes with. Only decoding is checked."""
    if engine != "auto" or not _has_kernels(str(policy.device)) or not can_fold(policy.decoder):
        return engine
    size = max(2, min(nodes - policy.problem.depots, MAX_SIZE))
    given = {
        "problem": {"name": policy.problem_name, "size": size, "options": policy.problem_options},
        "model": policy.settings.model_dump(exclude={"checkpoint"}),
        "budget": {"instances": 0},
        "validation": {"decode": decoding.decode, "instances": SCORED_INSTANCES},
    }
    return checked_engine(resolve_run(given, policy.settings.registry), str(policy.device), notice)


def verdict(settings: RunSettings, device: str, notice: Notice = lambda text: None) -> Verdict:
    """From the cache, or else from a check that others wait for. Raises CrowdedGpuError.

    An engine that the settings name is only measured.
    """
    path = _cache_path(settings, device)
    with _lock(path):
        if stored := stored_verdict(settings, device):
            return stored
        if settings.engine == "auto":
            notice(CHECKING)
        release_memory()
        try:
            found = call_isolated(examine, settings, device, seconds=CHECK_SECONDS)
        except CrashError as error:
            found = _refusal(settings, f"the check of the cuda engine {error}")
            if isinstance(error, StoppedError):  # the run that resumes must check again
                return found
        if isinstance(found, CrowdedGpuError):
            raise found
        _store(path, found)
        return found


def stored_verdict(settings: RunSettings, device: str) -> Verdict | None:
    path = _cache_path(settings, device)
    with suppress(OSError, ValueError):
        stored = Verdict.model_validate_json(path.read_bytes())
        if (stored.footprint and not stored.reason) or time.time() - path.stat().st_mtime < RETRY_SECONDS:
            return stored
    return None


def distrust_last(cause: str) -> None:
    """After CUDA has broken. If auto had just chosen the cuda engine, that shape now gets plain."""
    if _last_trusted:
        _store(_last_trusted.pop(), Verdict(engine="plain", reason=f"CUDA broke in a run on cuda ({cause})"))


def examine(settings: RunSettings, device: str) -> Verdict | CrowdedGpuError:
    """The check itself, in this process."""
    settings = settings.changed({"model": {"checkpoint": None}})
    try:
        if settings.engine != "auto":
            return Verdict(engine=settings.engine, footprint=_measured(settings, settings.engine, device))
        plain = _measured(settings, "plain", device)  # first, since a wrong kernel may leave CUDA unusable
        if not can_fold(Policy(settings.problem.name, settings.model, 0, settings.problem.options).decoder):
            return Verdict(engine="plain", footprint=plain)
        return _try_cuda(settings, device, plain)
    except CrowdedGpuError as error:
        return error


def _try_cuda(settings: RunSettings, device: str, plain: Footprint | None) -> Verdict:
    details = []
    try:
        with on_card(device):
            for comparison in compare(settings, device):
                details.append(str(comparison))
                if not comparison.passed:
                    return _refusal(settings, f"the cuda engine is wrong on this GPU ({comparison})", plain)
            cuda = measure(settings.changed({"engine": "cuda"}), device, TIMING_SECONDS)
    except CrowdedGpuError:
        raise
    except Exception as error:
        return _refusal(settings, f"the cuda engine failed its check ({first_line(error)})", plain)
    if plain:
        pace = f"{1e3 * _pace(cuda):.3g} ms an instance against plain's {1e3 * _pace(plain):.3g}"
        details.append(pace)
        if _pace(cuda) >= _pace(plain):
            reason = f"the cuda engine is no faster here ({pace})"
            return Verdict(engine="plain", reason=reason, is_right=True, footprint=plain, details=details)
    return Verdict(engine="cuda", is_right=True, footprint=cuda, details=details)


def _measured(settings: RunSettings, engine: str, device: str) -> Footprint | None:
    """None for a run that fails, which will then say why itself."""
    try:
        with on_card(device):
            return measure(settings.changed({"engine": engine}), device, TIMING_SECONDS)
    except CrowdedGpuError:
        raise
    except Exception:
        return None


def _pace(footprint: Footprint) -> float:
    """Seconds to train on an instance of the largest size, or without a budget to solve one."""
    steps = footprint.instance_seconds
    return steps[max(steps)] if steps else footprint.validation_seconds


def _refusal(settings: RunSettings, reason: str, footprint: Footprint | None = None) -> Verdict:
    if settings.engine != "auto":
        return Verdict(engine=settings.engine)
    return Verdict(engine="plain", reason=reason, footprint=footprint)


def _has_kernels(device: str) -> bool:
    return torch.device(device).type == catalogue.DEVICE_TYPES["cuda"]


def _cache_path(settings: RunSettings, device: str) -> Path:
    key = repr([workload(settings), _card(device), _software()])
    return cache_folder() / "engine-checks" / f"{hashlib.sha256(key.encode()).hexdigest()[:16]}.json"


@cache
def _card(device: str) -> list[object]:
    if torch.device(device).type != "cuda":
        return []
    card = torch.cuda.get_device_properties(device)
    return [card.name, card.total_memory, driver_version()]


@cache
def _software() -> list[str]:
    """The problems' rules and the training step are compiled and captured too."""
    root, source = Path(routelab.__file__).parent, hashlib.sha256()
    for package in ("engines", "problems", "policy", "training"):
        for path in sorted((root / package).rglob("[!.]*.py")):
            source.update(path.read_bytes())
    tritons = [found.version for name in ("triton", "pytorch-triton") for found in distributions(name=name)]
    return [torch.__version__, *tritons[:1], source.hexdigest()]


def _lock(path: Path) -> AbstractContextManager[object]:
    """A cache that cannot be written costs a check in each process, and no run."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        return FileLock(path.with_suffix(".lock")).acquire()
    except OSError:
        return nullcontext()


def _store(path: Path, found: Verdict) -> None:
    with suppress(OSError), replacing(path) as draft:
        draft.write_text(found.model_dump_json(indent=1))
