"""Sending checks to a fresh interpreter, with the settings of torch that they are under."""

from __future__ import annotations

import importlib
import math
import pickle
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from operator import attrgetter
from pathlib import Path
from typing import Any

import torch
from torch._dynamo import lookup_backend

from ..compiling import EXPORTERS
from ..judging.bounds import finite
from ..judging.scripts import ScriptTrial
from . import guest
from .checks import Check

_CONFIGS = (
    *("torch._dynamo.config", "torch._functorch.config"),
    *("torch._inductor.config", "torch.fx.experimental._config"),
)
_SWITCHES = (
    *("cuda.matmul.allow_tf32", "cudnn.allow_tf32", "cudnn.enabled", "mkldnn.enabled"),
    "cuda.matmul.allow_fp16_reduced_precision_reduction",
    "cuda.matmul.allow_bf16_reduced_precision_reduction",
)
_NEWER_TF32 = ("cuda.matmul", "cudnn.conv", "cudnn.rnn")
_ATTENTION = ("flash", "mem_efficient", "math", "cudnn")


def pack(checks: Sequence[Check], kept: tuple[str, str], parcel: Path) -> None:
    """Raises if anything cannot be pickled."""
    import cloudpickle  # type: ignore[import-not-found, unused-ignore]

    backend = checks[0].backend
    # A name that the user has registered is unknown to the other process.
    known = isinstance(backend, str) and backend in ("inductor", *EXPORTERS)
    sent = [check if known else replace(check, backend=lookup_backend(backend)) for check in checks]
    with parcel.open("wb") as file:
        pickle.dump((list(_settings()), kept), file)
        configs = {name: importlib.import_module(name).get_config_copy() for name in _CONFIGS}
        cloudpickle.dump((configs, sent, list(map(_fingerprint, sent))), file)


def unpack(parcel: Path, index: int) -> tuple[Check, tuple[str, str]]:
    """Raises unless it behaves as it did before: a patch of the user's, say, does not travel."""
    with parcel.open("rb") as file:
        settings, kept = pickle.load(file)
        configs, checks, fingerprints = pickle.load(file)
    for apply, *arguments in settings:
        apply(*arguments)
    for name, values in configs.items():
        config = importlib.import_module(name)
        own = config.get_config_copy()
        config.load_config({key: value for key, value in values.items() if value != own[key]})
    pairs = zip(_fingerprint(checks[index]), fingerprints[index], strict=True)
    if not all(math.isclose(ours, theirs, rel_tol=1e-4) for ours, theirs in pairs):
        raise RuntimeError("eager gives other results in another process")
    return checks[index], kept


def _settings() -> Iterator[tuple[Any, ...]]:
    """Each is a function, and the arguments to call it with."""
    yield torch.set_default_dtype, torch.get_default_dtype()
    yield torch.set_num_threads, torch.get_num_threads()
    warn_only = torch.is_deterministic_algorithms_warn_only_enabled()
    deterministic = partial(torch.use_deterministic_algorithms, warn_only=warn_only)
    yield deterministic, torch.are_deterministic_algorithms_enabled()
    if (device := torch.empty(0).device).type != "cpu":
        yield torch.set_default_device, device
    if torch.cuda.is_initialized():
        yield torch.cuda.set_device, torch.cuda.current_device()
    for kernel in _ATTENTION:
        enabled = getattr(torch.backends.cuda, f"{kernel}_sdp_enabled")()
        yield getattr(torch.backends.cuda, f"enable_{kernel}_sdp"), enabled
    for name in _SWITCHES:
        try:
            yield _switch, name, attrgetter(name)(torch.backends)
        except RuntimeError:  # once TF32 is set in torch's newer way, reading the older one raises
            for newer in (f"{owner}.fp32_precision" for owner in _NEWER_TF32):
                yield _switch, newer, attrgetter(newer)(torch.backends)


def _switch(name: str, value: object) -> None:
    owner, _, attribute = name.rpartition(".")
    setattr(attrgetter(owner)(torch.backends), attribute, value)


def _fingerprint(check: Check) -> list[float]:
    with guest.visiting(check.settings), suppress(Exception):
        trial = check.trial()
        part = trial.of(trial.batches[:1]) if trial.subject.has_example else ScriptTrial(trial)
        outputs = part.observe().outputs.values()
        return [float(finite(value).norm()) for value in outputs if isinstance(value, torch.Tensor)]
    return []
