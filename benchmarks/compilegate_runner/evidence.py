"""Reading back what dynamo did: its counters, its graph breaks and its failed guards."""

from __future__ import annotations

import linecache
import os
import re
from pathlib import Path
from types import CodeType

import torch._dynamo
from torch._dynamo.utils import counters

from .records import Site

# The words with which dynamo has counted giving up on a frame, in one release or another.
_LIMIT_HIT = re.compile(
    r"Dynamo (recompile|cache) limit exceeded|\w*(recompile|cache_size)_limit reached"
)
_SOURCE_LINE = re.compile(r'File "([^"]+)", line (\d+)|# (\S+\.py):(\d+) in')
_MOST_GUARDS = 10


def model_frames() -> int:
    """How often dynamo has set to work, other than on what compiled autograd captured."""
    return int(counters["frames"]["total"] - counters["compiled_autograd"]["captures"])


def counts(first_frames: int) -> dict[str, int]:
    frames = counters["frames"]
    given_up = (n for reason, n in counters["unimplemented"].items() if _LIMIT_HIT.match(reason))
    return {
        "calls_captured": counters["stats"]["calls_captured"],
        "unique_graphs": counters["stats"]["unique_graphs"],
        "fallbacks_to_eager": frames["total"] - frames["ok"],
        "graph_breaks": sum(counters["graph_break"].values()),
        "unique_graph_breaks": len(counters["graph_break"]),
        "autograd_captures": counters["compiled_autograd"]["captures"],
        "autograd_compiles": counters["compiled_autograd"]["compiles"],
        "cudagraph_skips": counters["inductor"]["cudagraph_skips"],
        "recompiles": model_frames() - first_frames,
        "recompile_limits_hit": sum(given_up),
    }


def compile_seconds() -> float:
    """Forward and backward."""
    utils = torch._dynamo.utils
    if hasattr(utils, "calculate_time_spent"):
        return float(utils.calculate_time_spent().get("total_wall_time", 0.0))
    frames = getattr(utils, "frame_phase_timing", {}).values()
    return float(sum(frame.get("entire_frame_compile", 0.0) for frame in frames))


def breaks() -> tuple[Site, ...]:
    """Each distinct graph break, with the innermost line of the model that caused it."""
    found = []
    for each in torch._dynamo.utils.graph_break_reasons:
        frame = each.user_stack[-1] if each.user_stack else None
        place = f"{short(frame.filename)}:{frame.lineno}" if frame else ""
        found.append(
            Site(_first_line(each.reason), place, (frame.line or "").strip() if frame else "")
        )
    return tuple(dict.fromkeys(found))


def failed_guards(forward: CodeType | None) -> tuple[Site, ...]:
    """Each guard that forced a recompile, at the line that made it, or else at its function's."""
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
    return path.parent == Path(__file__).parent or path.is_relative_to(Path(torch.__file__).parent)


def _first_line(reason: object) -> str:
    return re.sub(r"0x[0-9a-f]+", "0x", str(reason).strip().split("\n")[0])[:200]


def short(filename: str) -> str:
    """A path that reads the same on every machine."""
    path = Path(filename)
    for anchor, keep in (("site-packages", 1), ("torchbenchmark", 0)):
        if anchor in path.parts:
            return str(Path(*path.parts[path.parts.index(anchor) + keep :]))
    return os.path.relpath(path) if path.is_relative_to(Path.cwd()) else filename
