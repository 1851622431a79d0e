"""Time a compiled model against eager, once it has been shown to be right."""

from __future__ import annotations

import gc
import time
from collections.abc import Callable
from dataclasses import replace

import torch

from .. import devices
from ..compiling import Compiler
from ..failures import failing_as
from ..judging.judge import Judge
from ..judging.trial import Call, Trial, backward_of, call_eagerly
from ..records import Record, Status
from ..tensors import leaves
from . import accuracy

_WARM_UP_STEPS = 3


def run(trial: Trial, compiler: Compiler) -> Record:
    judge = Judge(trial)
    compiled, module = compiler(trial), trial.fresh_module()
    record = accuracy.check(trial, judge, compiled, module)
    if record.status is not Status.PASS:
        return record
    del judge
    gc.collect()
    steps = {
        "eager": _step(trial, call_eagerly, trial.fresh_module()),
        "compiled": _step(trial, compiled, module),
    }
    with failing_as(Status.FAIL_TO_RUN):
        for step in (*steps.values(),) * _WARM_UP_STEPS:
            step()
        graphs = compiled.counters()["unique_graphs"]
        samples = _interleave(trial, steps)
        if compiled.counters()["unique_graphs"] != graphs:
            raise RuntimeError("the model recompiled while it was being timed")
        memory = {f"{name}_bytes": _peak_bytes(trial, step) for name, step in steps.items()}
    if trial.settings.records_cudagraphs:
        memory["compiled_bytes"] += _cudagraph_pool_bytes()
    if trial.model.profiler_trace:
        _profile(trial, steps)
    return replace(record, measurements={**samples, **memory})


def _step(trial: Trial, call: Call, module: torch.nn.Module) -> Callable[[], None]:
    inputs = trial.fresh_inputs(trial.subject.inputs)
    upstream: list[torch.Tensor] = []

    def step() -> None:
        with trial.context():
            output = call(module, inputs)
        if not trial.settings.training:
            return
        roots = [
            leaf
            for _, leaf in leaves(output, "")
            if isinstance(leaf, torch.Tensor) and leaf.requires_grad
        ]
        if not upstream:  # drawn once, so that the loss costs neither side any time
            upstream.extend(torch.randn_like(root) / root.numel() ** 0.5 for root in roots)
        with backward_of(call):
            torch.autograd.backward(roots, upstream)
        module.zero_grad(set_to_none=True)

    return step


def _interleave(trial: Trial, steps: dict[str, Callable[[], None]]) -> dict[str, list[float]]:
    """Seconds a step, in pairs, so that drift in the machine's speed hits both sides alike."""
    settings = trial.settings
    samples: dict[str, list[float]] = {name: [] for name in steps}
    order = list(steps)
    gc.disable()
    for _ in range(settings.repeat):
        for name in order:
            devices.synchronize(settings.device)
            started = time.perf_counter()
            for _ in range(settings.iterations_per_run):
                steps[name]()
            devices.synchronize(settings.device)
            samples[name].append((time.perf_counter() - started) / settings.iterations_per_run)
    gc.enable()
    return {f"{name}_seconds": values for name, values in samples.items()}


def _profile(trial: Trial, steps: dict[str, Callable[[], None]]) -> None:
    """One step of each side, after the timing, so that the profiler slows no sample."""
    with torch.profiler.profile() as profile:
        for name, step in steps.items():
            with torch.profiler.record_function(name):
                step()
                devices.synchronize(trial.settings.device)
    profile.export_chrome_trace(trial.model.profiler_trace)


def _peak_bytes(trial: Trial, step: Callable[[], None]) -> int:
    """Weights and inputs, plus the most that one step allocates on top of them."""
    device = trial.settings.device
    resident = sum(each.numel() * each.element_size() for each in trial.initial_state().values())
    resident -= (len(trial.batches) - 1) * sum(
        each.numel() * each.element_size() for each in trial.subject.inputs.tensors().values()
    )
    if device != "cpu":
        devices.reset_peak_memory(device)
        before = devices.peak_memory(device)
        step()
        return resident + devices.peak_memory(device) - before
    # Resident size moves with the allocator's mood; the allocations themselves do not.
    with torch.autograd.profiler.profile(profile_memory=True, use_kineto=True) as profile:
        step()
    live = peak = 0
    for event in profile.kineto_results.events():
        if event.name() == "[memory]":
            live += event.nbytes()
            peak = max(peak, live)
    return resident + peak


def _cudagraph_pool_bytes() -> int:
    """A replayed CUDA graph allocates nothing: its activations live in a pool of its own."""
    segments = torch.cuda.memory_snapshot()
    return sum(each["total_size"] for each in segments if any(each["segment_pool_id"]))
