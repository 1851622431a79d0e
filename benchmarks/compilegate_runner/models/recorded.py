"""A call that a user's tests or script made, as a model to check."""

from __future__ import annotations

import logging
import os
import warnings
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from ..protocol import OWN_DTYPES, Model, Settings
from ..references import resolve
from ..state.outside import sparing_files
from .cases import subject_of
from .libraries import register_outputs
from .subject import Subject


def from_recording(model: Model, settings: Settings) -> tuple[Subject, Settings]:
    """With the settings under which it was called."""
    from ..watching import copies  # late: only this needs cloudpickle

    # What the model prints or warns of may be its private inputs, and logs go into reports.
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    warnings.simplefilter("ignore")
    logging.getLogger("torch._dynamo").setLevel(logging.ERROR)  # its warnings quote guards
    with sparing_files():
        copy = copies.load(Path(model.target))
    copy.switches.apply()
    register_outputs()
    if copy.compiled is not None:
        how = dict(copy.compiled)
        settings = settings.as_compiled(_named(how.pop("backend", "inductor")), **how)
    dtype = "amp" if copy.autocast else OWN_DTYPES
    settings = replace(settings, dtype=dtype, amp_dtype=copy.autocast, as_called=True, private=True)
    subject = subject_of((copy.callee, copy.args, copy.kwargs), model.name, has_script=False)
    return replace(subject, surround=copy.surroundings.changes), settings


def _named(backend: Any) -> str:
    """By a name that a reproducer can import, if it has one."""
    if isinstance(backend, str):
        return backend
    with suppress(Exception):
        if resolve(reference := f"{backend.__module__}:{backend.__qualname__}") is backend:
            return reference
    name = f"own_{getattr(backend, '__name__', type(backend).__name__)}"
    torch._dynamo.register_backend(lambda *args, **kwargs: backend(*args, **kwargs), name)
    return name
