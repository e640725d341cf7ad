"""Which GPUs PyTorch can compute on. Every command asks here. Only the probe's own process imports torch."""

import hashlib
import os
import re
import shutil
import subprocess
import warnings
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from importlib.metadata import version
from pathlib import Path

from pydantic import BaseModel

from routelab.errors import InputError
from routelab.files import cache_folder, replacing
from routelab.isolation import CrashError, call_isolated, first_line

PROBE_SECONDS = 180  # importing torch from a cold network disk takes a minute
FULL_BYTES = 2**30  # a card with less free memory has no room for a run
_DEVICE_FILES = ("/dev/nvidiactl", "/dev/kfd")  # a container may have a GPU and no nvidia-smi
_SLURM_GRANTS = ("SLURM_GPUS_ON_NODE", "SLURM_JOB_GPUS", "SLURM_STEP_GPUS", "CUDA_VISIBLE_DEVICES")


class Card(BaseModel, frozen=True):
    index: int  # as in cuda:N
    uuid: str
    free_memory: int  # bytes
    is_exclusive: bool = False  # it takes one process at a time

    @property
    def visible_name(self) -> str:
        """What stands for it in CUDA_VISIBLE_DEVICES."""
        names = os.environ.get("CUDA_VISIBLE_DEVICES")
        return names.split(",")[self.index].strip() if names else str(self.index)


class Gpus(BaseModel, frozen=True):
    cards: tuple[Card, ...] = ()  # the usable ones
    fault: str | None = None  # why a card that the machine has is not among them

    @property
    def notice(self) -> str | None:
        outcome = "a GPU is left out" if self.cards else "no GPU can be used, so auto takes the CPU"
        return self.fault and f"{outcome}: {self.fault}"


def find_gpus() -> Gpus:
    """The first call on a machine tries each card, which takes seconds. Later ones only ask the driver."""
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return Gpus()
    if not shutil.which("nvidia-smi") and not any(Path(name).exists() for name in _DEVICE_FILES):
        return Gpus()
    if "SLURM_JOB_ID" in os.environ and not any(name in os.environ for name in _SLURM_GRANTS):
        return Gpus(fault="this Slurm job has reserved none; ask for them with --gpus")
    listed = _query("uuid,driver_version,memory.free,compute_mode")
    setting = [os.environ.get(name) for name in ("CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER")]
    found = _probed(repr([[row[:2] for row in listed], setting, version("torch")]), bool(listed))
    now = {
        uuid: {"is_exclusive": mode.startswith("Exclusive")}
        | ({"free_memory": int(free) * 2**20} if free.isdecimal() else {})  # a partitioned card gives none
        for uuid, _, free, mode in listed
    }
    cards = tuple(card.model_copy(update=now.get(card.uuid, {})) for card in found.cards)
    return Gpus(cards=cards, fault=found.fault)


def choose_device(name: str, engine: str, notice: Callable[[str], None]) -> str:
    """For work in this process: auto, cpu, cuda or cuda:N as one of torch's devices."""
    if not re.fullmatch(r"auto|cpu|cuda(:(0|[1-9][0-9]{0,2}))?", name):
        raise InputError(f"--device {name}: choose auto, cpu, cuda or cuda:N")
    if name == "cpu" or (name, engine) == ("auto", "cpu"):
        return "cpu"
    gpus = find_gpus()
    if cards := [card for card in gpus.cards if name in ("auto", "cuda", f"cuda:{card.index}")]:
        return f"cuda:{max(cards, key=lambda card: card.free_memory).index}"
    cause = gpus.fault or f"this machine has {len(gpus.cards) or 'none'}"
    if name != "auto":
        raise InputError(f"--device {name} needs a GPU, but {cause}")
    if engine == "cuda":
        raise InputError(f"engine: cuda needs a GPU, but {cause}. Without one, choose auto")
    if gpus.notice:
        notice(gpus.notice)
    return "cpu"


def driver_version() -> str:
    return next((driver for [driver] in _query("driver_version")), "unknown")


def _query(fields: str) -> list[list[str]]:
    """A row for each of the machine's cards. Without a working driver, torch's probe says what is wrong."""
    command = ["nvidia-smi", f"--query-gpu={fields}", "--format=csv,noheader,nounits"]
    with suppress(OSError, subprocess.SubprocessError):
        listing = subprocess.check_output(command, text=True, stderr=subprocess.DEVNULL, timeout=60)
        rows = [line.split(", ") for line in listing.splitlines()]
        return [row for row in rows if len(row) == len(fields.split(","))]
    return []


@cache
def _probed(machine: str, is_identified: bool) -> Gpus:
    """Only success is stored, so that a mended machine is seen at once."""
    path = cache_folder() / "gpus" / f"{hashlib.sha256(machine.encode()).hexdigest()[:16]}.json"
    with suppress(OSError, ValueError):
        return Gpus.model_validate_json(path.read_bytes())
    try:
        found = call_isolated(try_cards, seconds=PROBE_SECONDS)
    except CrashError as error:
        return Gpus(fault=f"PyTorch's first use of the GPU {error}")
    if is_identified and not found.fault:
        with suppress(OSError), replacing(path) as draft:
            draft.write_text(found.model_dump_json())
    return found


def try_cards() -> Gpus:
    import torch

    if not (torch.version.cuda or torch.version.hip):
        return Gpus(fault=f"PyTorch {torch.__version__} is built without CUDA; install a CUDA build")
    build = f"PyTorch {torch.__version__}, built for CUDA {torch.version.cuda},"
    advice = "install a build that suits the card and its driver"
    # Where CUDA cannot start, torch gives the cause in a warning.
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        if not torch.cuda.is_available():
            cause = first_line(Exception(caught[-1].message)).split(". ")[0] if caught else "it finds no card"
            return Gpus(fault=f"{build} does not start on driver {driver_version()} ({cause}); {advice}")
    cards, fault = [], None
    for index in range(torch.cuda.device_count()):
        card = torch.cuda.get_device_properties(index)
        try:
            square = torch.ones(8, 8, device=f"cuda:{index}")
            (square @ square).sum().item()
        except RuntimeError as error:
            # A card that others have filled or taken will serve later.
            if not any(sign in str(error) for sign in ("out of memory", "ALLOC_FAILED", "busy")):
                fault = f"{build} cannot compute on the {card.name} ({first_line(error)}); {advice}"
                continue
        cards.append(Card(index=index, uuid=f"GPU-{card.uuid}", free_memory=card.total_memory))
    return Gpus(cards=tuple(cards), fault=fault)
