"""Reading back what dynamo did: its counters, its graph breaks and its failed guards."""

from __future__ import annotations

import linecache
import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from itertools import takewhile
from pathlib import Path
from traceback import FrameSummary, extract_tb
from types import CodeType
from typing import Any
from unittest import mock

import torch._dynamo
from torch._dynamo import convert_frame, exc
from torch._dynamo.utils import counters

from .failures import cause_of, shortened
from .records import Site

# The words with which dynamo has counted giving up on a frame, in one release or another.
_LIMIT_HIT = re.compile(
    r"Dynamo (recompile|cache) limit exceeded|\w*(recompile|cache_size)_limit reached"
)
_SOURCE_LINE = re.compile(r'File "([^"]+)", line (\d+)|# (\S+\.py):(\d+) in')
_VALUE = re.compile(r"(?<=== ).*|(?<![\w.])-?\d[\w.+-]*")
_MOST_GUARDS = 10
# All that dynamo says of a break in a property, an operator or a `try`, at the caller's last line.
_NO_RESUMING = "step_unsupported"
_BACKEND_GAVE_UP = "Backend compiler"


class Evidence:
    """What dynamo does for one compiled model, beside what its own counters say."""

    def __init__(self, packages: Sequence[str] = (), own_breaks: bool = False) -> None:
        self._packages, self._own_breaks = packages, own_breaks
        self.backends: list[Any] = []  # the one that was handed each graph
        self.largest_weight = 0  # that is in one of those graphs, in elements
        self.suppressed = ""  # a backend's error that dynamo hid
        self._conversions = 0
        self._breaks: dict[tuple[Any, ...], Site] = {}

    @contextmanager
    def gathering(self) -> Iterator[None]:
        with ExitStack() as undo:
            for wrapper in (torch._TorchCompileInductorWrapper, torch._TorchCompileWrapper):
                undo.enter_context(
                    mock.patch.object(wrapper, "__call__", self._backend(wrapper.__call__))
                )
            converting = self._converting(convert_frame._compile)
            undo.enter_context(mock.patch.object(convert_frame, "_compile", converting))
            yield

    def frames(self) -> int:
        """How often dynamo has set to work. Under ``fullgraph`` it does not count that itself."""
        return int(counters["frames"]["total"]) or self._conversions

    def model_frames(self) -> int:
        """Without those that compiled autograd captured."""
        return int(self.frames() - counters["compiled_autograd"]["captures"])

    def breaks(self) -> tuple[Site, ...]:
        """One for each place in the model's code, however many frames the break passes through."""
        return tuple(self._breaks.values())

    def counts(self, first_frames: int) -> dict[str, int]:
        frames = counters["frames"]
        given_up = (n for why, n in counters["unimplemented"].items() if _LIMIT_HIT.match(why))
        return {
            "calls_captured": counters["stats"]["calls_captured"],
            "unique_graphs": counters["stats"]["unique_graphs"],
            "fallbacks_to_eager": frames["total"] - frames["ok"],
            "breaks": len(self._breaks),
            "graph_breaks": sum(counters["graph_break"].values()),
            "unique_graph_breaks": len(counters["graph_break"]),
            "autograd_captures": counters["compiled_autograd"]["captures"],
            "autograd_compiles": counters["compiled_autograd"]["compiles"],
            "cudagraph_skips": counters["inductor"]["cudagraph_skips"],
            "recompiles": self.model_frames() - first_frames,
            "recompile_limits_hit": sum(given_up),
        }

    def note_weights(self, values: Iterable[object]) -> None:
        sizes = (value.numel() for value in values if isinstance(value, torch.nn.Parameter))
        fixed = (size for size in sizes if type(size) is int)  # comparing a symbol adds a guard
        self.largest_weight = max([self.largest_weight, *fixed])

    def _backend(self, call: Callable[..., Any]) -> Callable[..., Any]:
        def noted(wrapper: Any, graph: Any, inputs: Any, **kwargs: Any) -> Any:
            self.backends.append(getattr(wrapper, "compiler_fn", wrapper.compiler_name))
            self.note_weights([*graph.parameters(), *inputs])
            return call(wrapper, graph, inputs, **kwargs)

        return noted

    def _converting(self, convert: Callable[..., Any]) -> Callable[..., Any]:
        """A break that dynamo cannot resume from, as in a loop, shows only as an exception."""

        def noted(*args: Any, **kwargs: Any) -> Any:
            self._conversions += 1
            reasons = torch._dynamo.utils.graph_break_reasons
            known, refusals = len(reasons), list[Exception]()
            try:
                with _noting_refusals(refusals):
                    return convert(*args, **kwargs)
            except (exc.Unsupported, exc.UserError) as error:
                if not _LIMIT_HIT.match(str(error)):
                    self._note_break(error, _stack_of(error))
                raise
            except Exception as error:
                if torch._dynamo.config.suppress_errors:
                    self.suppressed = self.suppressed or cause_of(error).text
                raise
            finally:
                for found in reasons[known:]:
                    if found.reason == _NO_RESUMING and refusals:
                        self._note_break(refusals[-1], _stack_of(refusals[-1]))
                    else:
                        self._note_break(found.reason, found.user_stack)

        return noted

    def _note_break(self, reason: object, stack: Sequence[FrameSummary]) -> None:
        """It is placed at the innermost line of the user's packages, if it passes through one."""
        if not stack:
            return
        own = [one for one in stack if any(map(Path(one.filename).is_relative_to, self._packages))]
        written = [frame for frame in stack if not _is_ours(frame.filename)]
        if self._own_breaks and self._packages and own[-1:] != written[-1:]:
            return
        frame, last = (own or stack)[-1], stack[-1]
        where = f"{short(frame.filename)}:{frame.lineno}"
        site = Site(_first_line(reason), where, (frame.line or "").strip())
        self._breaks.setdefault((last.filename, last.lineno, last.colno), site)


def _stack_of(error: Exception) -> Sequence[FrameSummary]:
    """Where a backend gave up on a whole graph, dynamo knows no line. The backend's error does."""
    if not (error.__cause__ and str(error).startswith(_BACKEND_GAVE_UP)):
        return getattr(error, "real_stack", None) or ()
    stack = extract_tb(error.__cause__.__traceback__)
    return [frame for frame in stack if not _is_ours(frame.filename)] or stack


@contextmanager
def _noting_refusals(refusals: list[Exception]) -> Iterator[None]:
    """The latest thing that dynamo could not trace."""

    def noting(create: Callable[..., None]) -> Callable[..., None]:
        def noted(error: Any, *args: Any, **kwargs: Any) -> None:
            create(error, *args, **kwargs)
            refusals[:] = [error]

        return noted

    with ExitStack() as undo:
        for kind in (exc.Unsupported, exc.UserError):
            undo.enter_context(mock.patch.object(kind, "__init__", noting(kind.__init__)))
        yield


def compile_seconds() -> float:
    """Forward and backward."""
    utils = torch._dynamo.utils
    if hasattr(utils, "calculate_time_spent"):
        return float(utils.calculate_time_spent().get("total_wall_time", 0.0))
    frames = getattr(utils, "frame_phase_timing", {}).values()
    return float(sum(frame.get("entire_frame_compile", 0.0) for frame in frames))


def failed_guards(forward: CodeType | None, *, private: bool) -> tuple[Site, ...]:
    """Each guard that forced a recompile, at the line that made it, or else at its function's.

    The value that it held may have been read from a tensor, which may be ``private``.
    """
    found = []
    for code, reasons in torch._dynamo.utils.guard_failures.items():
        owner = forward if forward and _is_ours(code.co_filename) else code
        for reason in map(str, reasons):
            lines = [(a or c, int(b or d)) for a, b, c, d in _SOURCE_LINE.findall(reason)]
            own = [line for line in lines if os.path.exists(line[0]) and not _is_ours(line[0])]
            file, line = own[-1] if own else (owner.co_filename, owner.co_firstlineno)
            while linecache.getline(file, line).lstrip().startswith("@"):  # on to the `def`
                line += 1
            guard = re.sub(r"^\d+/\d+\w*: |\s+#.*", "", _first_line(reason))
            if private and not guard.startswith("tensor '"):  # which are about sizes and strides
                guard = _VALUE.sub("...", guard)
            found.append(
                Site(guard, f"{short(file)}:{line}", linecache.getline(file, line).strip())
            )
    return tuple(dict.fromkeys(found))[:_MOST_GUARDS]


def trace_into(folder: Path) -> None:
    """As ``TORCH_TRACE`` does, which is read only on import. tlparse opens the result."""
    logs = torch._logging._internal
    handler = logs.LazyTraceHandler(str(folder))
    handler.setFormatter(logs.TorchLogsFormatter(trace=True))
    torch._logging.structured.INTERN_TABLE.clear()
    logs.trace_log.addHandler(handler)


def _is_ours(filename: str) -> bool:
    path = Path(filename)
    return any(path.is_relative_to(Path(file).parent) for file in (__file__, torch.__file__))


def _first_line(reason: object) -> str:
    return shortened(re.sub(r"0x[0-9a-f]+", "0x", str(reason).strip().split("\n")[0]), 200)


def short(filename: str) -> str:
    """A path that reads the same on every machine."""
    path = Path(filename)
    for anchor, keep in (("site-packages", 1), ("torchbenchmark", 0)):
        if anchor in path.parts:
            return str(Path(*path.parts[path.parts.index(anchor) + keep :]))
    if path.is_relative_to(Path.cwd()):
        return os.path.relpath(path)
    # A model's own requirements are installed in a folder that has another name on each machine.
    packages = list(takewhile(lambda folder: (folder / "__init__.py").exists(), path.parents))
    return str(path.relative_to(packages[-1].parent)) if packages else filename
