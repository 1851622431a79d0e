"""What follows from a run's options: its flags, config keys, scope, reuse key and settings."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from types import MappingProxyType
from typing import Any

from compilegate_runner.protocol import Settings

from ..gate.scope import Scope
from ..support.errors import UsageError, unknown
from ..support.secrets import redact
from ..support.tables import Table, field_types, typed
from .declaring import Role
from .table import OPTIONS, Options

KEYS = MappingProxyType({option.key: name for name, option in OPTIONS.items() if option.key})
SCOPE_WORDS = MappingProxyType(
    {word: applies for option in OPTIONS.values() for word, applies in option.scope.items()}
)
# Two, so that parallel kernels are generated; fixed, so that no verdict depends on the machine.
_ACCURACY_THREADS = 2


def from_keys(values: Table, where: str) -> Options:
    """The options among a table's keys."""
    types = field_types(Options)
    return Options(
        **{KEYS[k]: typed(values[k], types[KEYS[k]], k, where) for k in values if k in KEYS}
    )


def spell(options: Options, *, constants: bool = True) -> Iterator[str]:
    """The flags that give these options, for people to read and type."""
    for name in options.chosen:
        option, value = OPTIONS[name], getattr(options, name)
        constant = next((flag for flag, (its, _) in option.constants.items() if its == value), "")
        if constant and (constants or not option.flags):
            yield constant
        elif not option.flags:
            continue
        elif isinstance(value, bool):
            negatable = getattr(Options, name) is None
            yield from [option.flags[0]] if value else [f"--no-{option.flags[0][2:]}"] * negatable
        else:
            for word in map(str, value if isinstance(value, tuple) else [value]):
                word = redact(word) if option.free_text else word
                flag = option.flags[0]
                yield from [f"{flag}={word}"] if word.startswith("-") else [flag, word]


def scope_of(options: Options, env: Mapping[str, str]) -> Scope:
    words = [word for word, applies in SCOPE_WORDS.items() if applies(options, env)]
    return Scope(
        options.device,
        backend_name(options.backend),
        options.mode,
        options.dtype,
        "+".join(words) or "plain",
    )


def backend_name(backend: str) -> str:
    """As a baseline has it: without the folder of its file, which differs between machines."""
    place, _, name = backend.rpartition(":")
    return (f"{Path(place).name}:{name}" if place else name).lower()


def reuse_key(options: Options) -> dict[str, Any]:
    return {name: getattr(options, name) for name in OPTIONS if Role.MEASURES in OPTIONS[name].role}


def settings_of(options: Options) -> Settings:
    dynamic = "batch" if options.dynamic_batch_only else "all" if options.dynamic_shapes else ""
    timed = options.task == "performance"
    if options.backend in ("aot_inductor", "export") and options.mode == "training":
        raise UsageError(f"{options.backend} runs inference only. Pass --inference.")
    if options.export_profiler_trace and not timed:
        raise UsageError("--export-profiler-trace profiles a timed run. Pass --performance.")
    backend = anchor(options.backend, Path.cwd())
    require_file(backend)
    settings = Settings(
        task=options.task,
        device=options.device,
        mode=options.mode,
        dtype=options.dtype,
        keep_dtypes=options.keep_dtypes or not options.chose("dtype"),
        amp_dtype=options.amp_dtype,
        backend=backend,
        backend_options=dict(map(_key_and_value, options.backend_option)),
        compile_mode=options.compile_mode,
        dynamic=dynamic,
        freezing=options.freezing,
        cudagraphs=not options.disable_cudagraphs,
        inductor_config=dict(map(_key_and_value, options.inductor_config)),
        isa=options.isa,
        fullgraph=options.nopython,
        translation_validation=bool(options.translation_validation),
        deterministic=options.deterministic,
        batch_invariant=options.batch_invariant,
        channels_last=options.channels_last,
        compiled_autograd=options.compiled_autograd and options.mode == "training",
        counts_cost=options.with_compile_cost and options.task == "accuracy",
        pretrained=options.pretrained,
        batch_size=options.batch_size,
        repeat=options.repeat,
        iterations_per_run=options.iterations_per_run,
        threads=options.threads or (None if timed else _ACCURACY_THREADS),
    )
    return replace(settings, iterations=options.iterations or settings.usual_steps)


def _key_and_value(text: str) -> tuple[str, Any]:
    key, equals, value = text.partition("=")
    if not equals:
        raise UsageError(f"the option {text!r} must be KEY=VALUE.")
    try:
        return key, ast.literal_eval(value)
    except (ValueError, SyntaxError):
        return key, {"true": True, "false": False}.get(value, value)


def anchor(reference: str, root: Path) -> str:
    """Make a ``file.py:name`` reference independent of the working directory."""
    place, _, name = reference.rpartition(":")
    return f"{(root / place).resolve()}:{name}" if place.endswith(".py") else reference


def require_file(reference: str) -> None:
    place = Path(reference.rpartition(":")[0])
    if place.suffix == ".py" and not place.is_file():
        raise unknown("file", place, map(str, place.parent.glob("*.py")))
