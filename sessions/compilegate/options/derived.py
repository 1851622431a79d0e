"""What follows from a run's options: its flags, config keys, scope, reuse key and settings."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from dataclasses import fields, replace
from pathlib import Path
from types import MappingProxyType
from typing import Any, get_type_hints

import msgspec

from compilegate_runner.protocol import EXPORTERS, Settings
from compilegate_runner.references import is_reference

from ..gate.scope import Scope
from ..support.errors import UsageError, unknown
from ..support.files import digest
from ..support.secrets import redact
from ..support.tables import Table, field_types, typed
from .table import OPTIONS, Options, Role, settings_in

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
        elif value is True:
            yield option.flags[0]
        elif value is False:
            if getattr(Options, name) is None:
                yield f"--no-{option.flags[0][2:]}"
        else:
            for word in map(str, value if isinstance(value, tuple) else [value]):
                word = redact(word) if option.free_text else word
                flag = option.flags[0]
                yield from [f"{flag}={word}"] if word.startswith("-") else [flag, word]


def as_values(options: Options) -> dict[str, Any]:
    """For a results file: the options that were given, with no secret in their free text."""
    values = {name: getattr(options, name) for name in options.chosen}
    for name, value in values.items():
        if OPTIONS[name].free_text:
            values[name] = redact(value) if isinstance(value, str) else tuple(map(redact, value))
    return values


def from_values(values: Mapping[str, Any]) -> Options:
    hints = get_type_hints(Options)
    known = (name for name in values if name in OPTIONS)  # a later release may have added some
    return Options(**{name: msgspec.convert(values[name], hints[name]) for name in known})


def scope_of(options: Options, env: Mapping[str, str]) -> Scope:
    words = "+".join(scope_words(options, env)) or "plain"
    return Scope(options.device, backend_name(options.backend), options.mode, options.dtype, words)


def scope_words(options: Options, env: Mapping[str, str]) -> Iterator[str]:
    for word, test in SCOPE_WORDS.items():
        if not (value := test(options, env)):
            continue
        if not word.endswith("="):
            yield word
        elif re.fullmatch(r"[a-z0-9_.-]+", str(value)):
            yield f"{word}{value}"
        else:  # free text, which may hold a comma, a path or a secret
            yield f"{word}{digest(value)[:8]}"


def backend_name(backend: str) -> str:
    """As a baseline has it: without the folder of its file, which differs between machines."""
    place, _, name = backend.rpartition(":")
    return (f"{Path(place).name}:{name}" if place else name).lower()


def reuse_key(options: Options) -> dict[str, Any]:
    return {name: getattr(options, name) for name in OPTIONS if Role.MEASURES in OPTIONS[name].role}


def keeps_kernels(options: Options) -> bool:
    """Whatever measures the time or the cost of compiling builds every kernel."""
    measures = options.task in ("performance", "compile_cost") or options.warm_start_latency
    cold = options.with_compile_cost or options.cold_start_latency
    return not (measures or cold or options.kernel_cache is False)


def settings_of(options: Options) -> Settings:
    dynamic = "batch" if options.dynamic_batch_only else "all" if options.dynamic_shapes else ""
    timed = options.task == "performance"
    if options.backend in EXPORTERS and options.mode == "training":
        raise UsageError(f"{options.backend} runs inference only. Pass --inference.")
    if options.export_profiler_trace and not timed:
        raise UsageError("--export-profiler-trace profiles a timed run. Pass --performance.")
    alike = OPTIONS.keys() & {field.name for field in fields(Settings)}
    settings = replace(
        Settings(**{name: getattr(options, name) for name in alike}),
        keep_dtypes=options.keep_dtypes or not options.chose("dtype"),
        backend=_anchored(options.backend),
        backend_options=settings_in(options.backend_option),
        dynamic=dynamic,
        cudagraphs=not options.disable_cudagraphs,
        inductor_config={
            key: _anchored(value) if is_reference(value) else value
            for key, value in settings_in(options.inductor_config).items()
        },
        fullgraph=options.nopython,
        translation_validation=bool(options.translation_validation),
        compiled_autograd=options.compiled_autograd and options.mode == "training",
        counts_cost=options.with_compile_cost and options.task == "accuracy",
        threads=options.threads or (None if timed else _ACCURACY_THREADS),
    )
    return replace(settings, iterations=options.iterations or settings.usual_steps)


def _anchored(reference: str) -> str:
    require_file(anchored := anchor(reference, Path.cwd()))
    return anchored


def anchor(reference: str, root: Path) -> str:
    """Make a ``file.py:name`` reference independent of the working directory."""
    place, _, name = reference.rpartition(":")
    return f"{(root / place).resolve()}:{name}" if place.endswith(".py") else reference


def require_file(reference: str) -> None:
    place = Path(reference.rpartition(":")[0])
    if place.suffix == ".py" and not place.is_file():
        raise unknown("file", place, map(str, place.parent.glob("*.py")))
