"""The choice of a stage's layout: a pure function of what the stage needs and of a machine."""

from dataclasses import dataclass
from typing import Literal

from casekit.hardware.machine import Machine
from casekit.hardware.memory import PROCESS_GIB, Inference, Training
from casekit.hardware.settings import Method

Need = Training | tuple[Inference, ...]
"""A training, or the models that a stage runs one after another."""

# The share of a GPU that a layout may plan with. Training fragments its memory, and cannot retry with less.
_FOR_TRAINING, _FOR_INFERENCE = 0.9, 0.95
CLEARLY = 1.1
"""An estimate must exceed what there is by this factor to be refused."""

_COMMON = ("1x24", "1x48", "1x80", "2x80", "4x80", "8x80", "2x8x80", "4x8x80", "8x8x80")


@dataclass(frozen=True)
class Layout:
    method: Method | Literal["copies"]
    processes: int
    gpus_each: int
    gpu_gib: float
    host_gib: float
    fit: Literal["fits", "tight", "too large"]

    def __str__(self) -> str:
        if self.method == "copies":
            gpus = "one GPU" if self.gpus_each == 1 else f"{self.gpus_each} GPUs"
            return gpus if self.processes == 1 else f"{self.processes} copies, each on {gpus}"
        names = {"ddp": "DDP", "fsdp": "FSDP", "offload": "FSDP with offloading"}
        return "one GPU" if self.method == "one_gpu" else f"{names[self.method]} on {self.processes} GPUs"


def choose_layout(need: Need, machine: Machine) -> Layout:
    """Return the fastest layout that fits, or else the one that comes nearest. The machine must have a GPU."""
    layouts = _trainings(need, machine) if isinstance(need, Training) else _copies(need, machine)
    for fit in ("fits", "tight"):
        if found := [layout for layout in layouts if layout.fit == fit]:
            return found[0] if fit == "fits" else min(found, key=lambda layout: _load(layout, machine))
    return min(layouts, key=lambda layout: _load(layout, machine))


def smallest_machine(need: Need) -> tuple[Machine, Layout] | None:
    """Return the first of some common machines that has room, with its layout."""
    machines = map(Machine.model_validate, _COMMON)
    return next(((each, layout) for each in machines if (layout := choose_layout(need, each)).fit == "fits"), None)


def _trainings(need: Training, machine: Machine) -> list[Layout]:
    layouts = []
    for method in need.methods if machine.gpus * machine.nodes > 1 else ("one_gpu",):
        gpus, nodes = (1, 1) if method == "one_gpu" else (machine.gpus * machine.nodes, machine.nodes)
        own = need.shared_among(gpus)
        gpu, host = own.on_gpu(method, gpus), own.on_host(method, gpus, nodes)
        layouts.append(Layout(method, gpus, 1, gpu, host, _fit(gpu / _FOR_TRAINING, gpu, host, machine)))
    return layouts


def _copies(models: tuple[Inference, ...], machine: Machine) -> list[Layout]:
    """List the ways to cut a node into equal groups of GPUs, the smallest groups first."""
    sizes = [size for size in range(1, machine.gpus + 1) if all(model.runs_on(size) for model in models)]
    layouts = []
    for size in sizes or [machine.gpus]:
        wanted, least = (max(model.on_gpu(size, machine.gpu_gib, least) for model in models) for least in (False, True))
        copies = machine.gpus // size
        fit = _fit(wanted / _FOR_INFERENCE, least, copies * PROCESS_GIB, machine) if sizes else "too large"
        layouts.append(Layout("copies", copies * machine.nodes, size, wanted, copies * PROCESS_GIB, fit))
    return layouts


def _fit(wanted: float, least: float, host: float, machine: Machine) -> Literal["fits", "tight", "too large"]:
    host_load = host / machine.host_gib if machine.host_gib else 0
    if max(least / machine.gpu_gib, host_load) > CLEARLY:
        return "too large"
    return "fits" if max(wanted / machine.gpu_gib, host_load) <= 1 else "tight"


def _load(layout: Layout, machine: Machine) -> float:
    return max(layout.gpu_gib / machine.gpu_gib, layout.host_gib / machine.host_gib if machine.host_gib else 0)
