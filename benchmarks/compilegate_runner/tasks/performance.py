"""Time a compiled model against eager, once it has been shown to be right."""

from __future__ import annotations

import gc
import time
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import torch

from .. import devices
from ..compiling import Compiler
from ..failures import failing_as
from ..judging.eager import Call, Eager
from ..judging.judge import Judge
from ..judging.trial import Trial
from ..nests import tensors_in
from ..probes.lab import Lab
from ..records import Record, Status
from . import accuracy

_WARM_UP_STEPS = 3


def run(trial: Trial, compiler: Compiler) -> Record:
    judge = Judge(trial)
    compiled = compiler(trial)
    record = accuracy.check(trial, judge, compiled)
    lab = Lab(trial, compiler, compiled, lambda _: None)
    record = accuracy.unless_rounding(lab, judge, compiled, record)
    if record.status is not Status.PASS:
        return record
    if not lab.calls:  # the further comparisons have left other graphs beside the example's
        compiled = compiler(trial)
    del judge, lab
    gc.collect()
    resident = _bytes(trial.tensors()) + _bytes(trial.subject.inputs.tensors())
    with trial.lent(), failing_as(Status.FAIL_TO_RUN):
        steps = {"eager": _Step(trial, Eager()), "compiled": _Step(trial, compiled)}
        for step in steps.values():
            with step.call.running():
                for _ in range(_WARM_UP_STEPS):
                    step()
        graphs = len(compiled.evidence.backends)
        samples = _interleave(trial, steps)
        if len(compiled.evidence.backends) != graphs:
            raise RuntimeError("the model recompiled while it was being timed")
        memory = {}
        for name, step in steps.items():
            with step.call.running():
                memory[f"{name}_bytes"] = resident + _peak_bytes(trial.settings.device, step)
        if trial.model.profiler_trace:
            _profile(trial, steps)
    if trial.settings.records_cudagraphs:
        memory["compiled_bytes"] += _cudagraph_pool_bytes()
    return replace(record, measurements={**samples, **memory})


class _Step:
    def __init__(self, trial: Trial, call: Call) -> None:
        self.call, self._trial = call, trial
        self._inputs = trial.fresh_inputs(trial.subject.inputs)
        self._upstream: list[torch.Tensor] = []

    def __call__(self) -> None:
        module = self._trial.subject.module
        with self._trial.context():
            output = self.call(module, self._inputs)
        if not self._trial.settings.training:
            return
        roots = [tensor for tensor in tensors_in(output).values() if tensor.requires_grad]
        if not self._upstream:  # drawn once, so that the loss costs neither side any time
            self._upstream += [torch.randn_like(root) / root.numel() ** 0.5 for root in roots]
        torch.autograd.backward(roots, self._upstream)
        module.zero_grad(set_to_none=True)


def _bytes(tensors: Mapping[Any, torch.Tensor]) -> int:
    return sum(tensor.numel() * tensor.element_size() for tensor in tensors.values())


def _interleave(trial: Trial, steps: dict[str, _Step]) -> dict[str, list[float]]:
    """Seconds a step, in pairs, so that drift in the machine's speed hits both sides alike."""
    settings = trial.settings
    samples: dict[str, list[float]] = {name: [] for name in steps}
    order = list(steps)
    gc.disable()
    for _ in range(settings.repeat):
        for name in order:
            with steps[name].call.running():
                devices.synchronize(settings.device)
                started = time.perf_counter()
                for _ in range(settings.iterations_per_run):
                    steps[name]()
                devices.synchronize(settings.device)
                samples[name].append((time.perf_counter() - started) / settings.iterations_per_run)
    gc.enable()
    return {f"{name}_seconds": values for name, values in samples.items()}


def _profile(trial: Trial, steps: dict[str, _Step]) -> None:
    """One step of each side, after the timing, so that the profiler slows no sample."""
    with torch.profiler.profile() as profile:
        for name, step in steps.items():
            with step.call.running(), torch.profiler.record_function(name):
                step()
                devices.synchronize(trial.settings.device)
    profile.export_chrome_trace(trial.model.profiler_trace)


def _peak_bytes(device: str, step: _Step) -> int:
    """The most that one step allocates on top of the weights and inputs."""
    if device != "cpu":
        devices.reset_peak_memory(device)
        before = devices.peak_memory(device)
        step()
        return devices.peak_memory(device) - before
    # Resident size moves with the allocator's mood; the allocations themselves do not.
    with torch.autograd.profiler.profile(profile_memory=True, use_kineto=True) as profile:
        step()
    live = peak = 0
    for event in profile.kineto_results.events():
        if event.name() == "[memory]":
            live += event.nbytes()
            peak = max(peak, live)
    return peak


def _cudagraph_pool_bytes() -> int:
    """A replayed CUDA graph allocates nothing: its activations live in a pool of its own."""
    segments = torch.cuda.memory_snapshot()
    return sum(each["total_size"] for each in segments if any(each["segment_pool_id"]))
