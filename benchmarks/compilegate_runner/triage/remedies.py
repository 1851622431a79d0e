"""Other ways to compile a failing program: with fewer stages, or with one setting changed."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from .capture import switches
from .findings import WITHOUT_PASSES
from .program import Program

_STAGES = ("eager", "aot_eager", "inductor")
# An Inductor option, a value that switches an optimization off, and the device that it is for.
_SETTINGS = (
    ("cpp.simdlen", 1, "cpu"),
    ("triton.cudagraphs", False, "cuda"),
    ("triton.persistent_reductions", False, "cuda"),
    ("layout_optimization", False, ""),
    ("pattern_matcher", False, ""),
    ("joint_graph_constant_folding", False, ""),
    ("emulate_precision_casts", True, ""),
    ("max_fusion_size", 1, ""),
    ("allow_buffer_reuse", False, ""),
    ("freezing", False, ""),
    ("fx_graph_cache", False, ""),
)


def stages(program: Program) -> Iterator[tuple[str, Program]]:
    """The backends that do only the first part of its own backend's work."""
    own = program.settings
    earlier = _STAGES[: _STAGES.index(own.backend)] if own.backend in _STAGES else _STAGES[:2]
    for backend in _STAGES if own.backend == "aot_inductor" else earlier:
        yield backend, replace(program, settings=replace(own, backend=backend, backend_options={}))


def settings(program: Program) -> Iterator[tuple[str, Program]]:
    own, present = program.settings, {**switches(), **program.switches}
    for option, value, device in _SETTINGS if own.uses_inductor else ():
        name = f"torch._inductor.config.{option}"
        if device in ("", own.device) and present.get(name, value) != value:
            yield f"{name} = {value}", replace(program, switches={**program.switches, name: value})
    if len(program.calls) > 1 or own.dynamic == "all":
        static = replace(own, dynamic="never")
        yield "torch.compile(..., dynamic=False)", replace(program, settings=static)
    if program.passes:
        yield WITHOUT_PASSES, replace(program, passes={})
    for name in program.switches:
        rest = {key: value for key, value in program.switches.items() if key != name}
        yield f"{name} left at its default", replace(program, switches=rest)
