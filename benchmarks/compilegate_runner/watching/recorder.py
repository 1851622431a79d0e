"""Deciding which calls to keep, and keeping them. No failure here may reach the user's code."""

from __future__ import annotations

import os
import sys
import threading
import uuid
import warnings
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from types import FunctionType
from typing import Any, Protocol

import torch
from torch import nn

from .. import switches
from ..failures import cause_of
from . import calls, copies, names
from .calls import Call, Tally, Watch, digest_of, within_the_caps
from .signatures import Signature
from .traces import traces_on


class Place(Protocol):
    """Where calls go, if anywhere, and the test that is making them."""

    folder: Path | None
    test: str


@dataclass
class Outcome:
    is_nothing: bool = False  # what a function has returned


class Recorder:
    def __init__(self, watch: Watch, place: Place) -> None:
        self._watch, self._place = watch, place
        self._is_watched: dict[type, bool] = {}
        self._reached: set[str] = set()
        self._looks = Counter[tuple[object, ...]]()
        self._unseen = 0
        self._distinct: set[str] = set()
        self._kept: dict[str, list[Call]] = {}
        self._lock = threading.Lock()
        os.register_at_fork(after_in_child=self._forget)

    def reach(self, kind: type) -> bool:
        """Note that a module of this class is called, and say whether the class is watched."""
        if kind not in self._is_watched:
            self._is_watched[kind] = names.is_within(kind.__module__, self._watch.names)
            self._reached.update(names.classes_run_by(kind))
        return self._is_watched[kind]

    @contextmanager
    def recording(
        self, callee: Any, args: Any, kwargs: Any, compiled: Mapping[str, Any] | None = None
    ) -> Iterator[Outcome]:
        """The copy is made before the call, and kept if that does not raise."""
        folder, outcome = self._place.folder, Outcome()
        call = folder and self._look(folder, callee, args, kwargs, compiled)
        if not (folder and call):
            yield outcome
            return
        may_be_idle = isinstance(callee, FunctionType) and call.subject not in self._watch.names
        may_be_idle &= bool(call.problem) or _draft(folder, call).exists()
        before = traces_on(args, kwargs, with_tensors=may_be_idle)
        try:
            yield outcome
            may_be_idle &= outcome.is_nothing
            after = traces_on(args, kwargs, with_tensors=may_be_idle)
            if may_be_idle and after.tensors == before.tensors:
                return  # it logs or saves, say
            if after.files != before.files:
                call = replace(call, problem=calls.REACHES_OUTSIDE)
            with self._lock, suppress(OSError):
                self._keep(folder, call)
        finally:
            with suppress(OSError):
                _draft(folder, call).unlink()

    def write_tally(self) -> None:
        assert self._place.folder is not None
        loaded = list(names.subclasses(nn.Module))
        own = (kind for kind in loaded if names.is_within(kind.__module__, self._watch.names))
        tally = Tally(
            sorted(self._distinct),
            self._unseen,
            sorted({names.of_class(kind) for kind in own if names.is_importable(kind)}),
            sorted(self._reached),
            sorted({kind.__name__ for kind in loaded}),
            names.places(self._watch.names),
        )
        calls.write(self._place.folder / f"{digest_of(uuid.uuid4())}{calls.TALLY}", tally)

    def _forget(self) -> None:
        """A fork must not remove what its parent has kept."""
        self._kept, self._lock = {}, threading.Lock()

    def _look(
        self, folder: Path, callee: Any, args: Any, kwargs: Any, compiled: Mapping[str, Any] | None
    ) -> Call | None:
        test, with_grad = self._place.test, torch.is_grad_enabled()
        name = names.of_callee(callee)
        mode = test, name, compiled is None, getattr(callee, "training", None) is True, with_grad
        self._looks[mode] += 1
        if self._looks[mode] > calls.MOST_LOOKS:
            self._unseen += 1
            return None
        if _is_traced():
            return None
        subject = names.of_subject(name, compiled, self._watch.prefix)
        call = Call(subject, "cpu", "", "", test)
        try:
            with _quietly(), torch._C.DisableTorchFunction():
                seen = Signature(callee, args, kwargs)
            if not seen.is_real or (compiled is None and not seen.shows_tensors):
                return None
            call = Call(subject, seen.device, seen.setup, seen.shapes, test, seen.in_float64)
            if compiled is not None and not with_grad:
                call = replace(call, setup=digest_of(call.setup), without_gradients=True)
            if self._is_wanted(folder, call):
                in_force = switches.taken(with_the_compilers=compiled is not None)
                how = seen.autocast, compiled, in_force, seen.surroundings
                self._copy(folder, call, copies.Copy(callee, args, kwargs, *how))
        except Exception as error:
            call = replace(call, problem=f"it cannot be copied: {cause_of(error).text}")
        module = getattr(callee, "__module__", None) or ""
        return replace(call, module=module if names.is_within(module, self._watch.names) else "")

    def _is_wanted(self, folder: Path, call: Call) -> bool:
        """A call is tried once for each test, even if it could not be copied."""
        kept = self._kept.get(call.subject, [])
        is_new = not (folder / f"{call.stem}{calls.CALL}").exists()
        return is_new and any(one is call for one in within_the_caps([*kept, call]))

    def _copy(self, folder: Path, call: Call, copy: copies.Copy) -> None:
        room = whole = self._watch.gigabytes * 1e9
        for path in folder.glob(f"*{calls.COPY}"):
            with suppress(OSError):  # another process has replaced it
                room -= path.stat().st_size
        try:
            with _quietly():
                copies.save(copy, _draft(folder, call), min(room, whole / 4))
        except BaseException:
            _draft(folder, call).unlink(missing_ok=True)
            raise

    def _keep(self, folder: Path, call: Call) -> None:
        self._distinct.add(digest_of(call.likeness))
        if not (call.problem or _draft(folder, call).exists()):
            return
        packages = tuple(filter(None, names.places(self._watch.names).values()))
        call = replace(call, paths=names.own_paths(sys.path), packages=packages)
        if not call.problem:
            _draft(folder, call).replace(folder / f"{call.stem}{calls.COPY}")
        calls.write(folder / f"{call.stem}{calls.CALL}", call)
        candidates = [*self._kept.get(call.subject, []), call]
        self._kept[call.subject] = kept = within_the_caps(candidates)
        for stem in {one.stem for one in candidates} - {one.stem for one in kept}:
            for kind in (calls.CALL, calls.COPY):
                (folder / f"{stem}{kind}").unlink(missing_ok=True)


@contextmanager
def _quietly() -> Iterator[None]:
    """``catch_warnings`` would make Python forget which of the user's warnings it has shown."""
    filters: Any = warnings.filters
    filters.insert(0, ignored := ("ignore", None, Warning, None, 0))
    try:
        yield
    finally:
        filters[:] = (one for one in filters if one is not ignored)


def _draft(folder: Path, call: Call) -> Path:
    return folder / f"{call.stem}{calls.COPY}.{os.getpid()}-{threading.get_ident()}"


def _is_traced() -> bool:
    """By TorchScript, a dispatch mode or a transform, or run again within a backward pass."""
    return bool(
        torch._C._get_tracing_state()
        or torch._C._len_torch_dispatch_stack()
        or torch._C._are_functorch_transforms_active()
        or torch._C._current_graph_task_id() != -1
    )
