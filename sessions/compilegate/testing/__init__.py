"""One assertion for pytest. It uses the torch at hand, and imports it only when it is called."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import replace
from typing import Any

from compilegate_runner.protocol import Model, Settings
from compilegate_runner.records import Record, Status

from ..support.cache import trimmed_store
from ..support.errors import UsageError
from ..support.probes import chosen_probes
from .findings import broken_budgets, excuses_of, findings_of, unexcused

__all__ = ["assert_compiles"]

_REFUSED = (Status.EAGER_FAIL_TO_RUN, Status.EAGER_1ST_RUN_FAIL)


def assert_compiles(
    model: Callable[..., Any],
    args: Any = (),
    kwargs: Mapping[str, Any] | None = None,
    *,
    backend: str | Callable[..., Any] = "inductor",
    training: bool | None = None,
    probes: str | Iterable[str] = "default",
    script: Callable[[Any], Any] | None = None,
    max_graph_breaks: int | None = None,
    max_recompiles: int | None = None,
    dynamic: bool | None = None,
    mode: str | None = None,
    options: Mapping[str, Any] | None = None,
    fullgraph: bool = False,
    loss: Callable[[Any], Any] | None = None,
    tolerance: float | None = None,
    known: str | Iterable[str] = (),
    timeout: float = 600,
    locate: bool = False,
) -> None:
    """Raise an AssertionError that lists every way in which ``model``, compiled, is not eager.

    ``model`` is a module or a function, and ``args`` and ``kwargs`` are one ordinary example.
    It is checked with and without gradients, unless ``training`` asks for one of the two.
    ``probes`` names the other inputs to try, and ``script(model)`` is code that uses the model.
    ``backend``, ``dynamic``, ``mode``, ``options`` and ``fullgraph`` go to ``torch.compile``.
    ``known`` excuses findings, in the words that a failure prints.
    ``locate`` also looks for the first wrong op and its line, which takes more compiles.
    The model, the inputs, the random state and torch's settings are left as they were.
    """
    __tracebackhide__ = True
    _check_arguments(locals())
    from compilegate_runner import compiling, references
    from compilegate_runner.assertion import checks, isolation
    from compilegate_runner.models.cases import subject_of

    try:
        subject = subject_of((model, args, kwargs), "the call", has_script=False)
        resolved = backend if callable(backend) else compiling.find_backend(backend)
        if backend == "inductor":
            compiling.check_inductor_arguments(mode, options)
    except (TypeError, ImportError, OSError, references.UnknownName) as error:
        raise UsageError(str(error)) from None
    name = getattr(model, "__name__", type(model).__name__)
    named = backend if isinstance(backend, str) else getattr(backend, "__name__", "a backend")
    settings = Settings().as_compiled(named, mode, options, dynamic, fullgraph)
    excuses = excuses_of([known] if isinstance(known, str) else known)
    row = Model(name, "call", "", tolerance=tolerance, timeout=timeout, fixed_batch=True)
    row = replace(row, probes_failures=bool(excuses), **chosen_probes(probes)._asdict())
    subject = replace(subject, loss=loss, script=script)
    asked = checks.Check(subject, row, settings, resolved, locate=locate)
    store = _kernel_store() if settings.uses_inductor else ""
    records = isolation.run(checks.checks_of(asked, training), store)
    if loss and records[-1].status is Status.NOT_APPLICABLE:
        raise UsageError(f"loss must give a scalar with a gradient, but: {records[-1].cause}")
    records = _those_that_ran(name, records)
    limits = {"breaks": max_graph_breaks, "recompiles": max_recompiles}
    budgets = {metric: limit for metric, limit in limits.items() if limit is not None}
    findings = [*findings_of(records), *broken_budgets(records, budgets)]
    if lines := list(unexcused(findings, excuses)):
        if locate:
            places = filter(None, (record.measurements.get("located") for record in records))
            lines.append(
                next((f"the first wrong op is {at}" for at in places), "no op was located")
            )
        heading = f"{name} does not compile faithfully with {settings.backend}:"
        raise AssertionError("\n  ".join([heading, *lines]))


@functools.cache
def _kernel_store() -> str:
    return str(trimmed_store()[0].folder)


def _those_that_ran(name: str, records: list[Record]) -> list[Record]:
    """A training step, say, cannot run without gradients. Some check must be possible, though."""
    ran = [r for r in records if r.status not in (*_REFUSED, Status.NOT_APPLICABLE) or r.probes]
    if not ran or any(record.status in _REFUSED for record in ran):
        causes = dict.fromkeys(record.cause for record in records[::-1] if record.causes)
        raise UsageError(f"{name} fails in eager, so nothing can be compared: {'; '.join(causes)}")
    return ran


def _check_arguments(given: Mapping[str, Any]) -> None:
    def is_number(value: Any, kind: Any) -> bool:
        return isinstance(value, kind) and not isinstance(value, bool) and 0 <= value < math.inf

    def is_words(value: Any) -> bool:
        members: Collection[Any] = value if isinstance(value, Collection) else ()
        return isinstance(value, Iterable) and all(isinstance(word, str) for word in members)

    rules: dict[str, tuple[str, Callable[[Any], bool]]] = {
        "model": ("a module or a function", lambda v: bool(callable(v))),
        "backend": ("a name or a function", lambda v: isinstance(v, str) or callable(v)),
        "probes known": ("a text, or a list of texts", is_words),
        "kwargs options": ("a dict", lambda v: v is None or isinstance(v, Mapping)),
        "script loss": ("a function", lambda v: v is None or callable(v)),
        "mode": ("the name of a mode", lambda v: v is None or isinstance(v, str)),
        "training dynamic": ("True, False or None", lambda v: v is None or isinstance(v, bool)),
        "fullgraph locate": ("True or False", lambda v: isinstance(v, bool)),
        "max_graph_breaks max_recompiles": ("0 or more", lambda v: v is None or is_number(v, int)),
        "tolerance": ("a number, 0 or more", lambda v: v is None or is_number(v, int | float)),
        "timeout": ("a number of seconds", lambda v: is_number(v, int | float) and v > 0),
    }
    for names, (wanted, holds) in rules.items():
        for name in names.split():
            if not holds(given[name]):
                shown = repr(given[name])[:80]
                raise UsageError(f"{name} is {shown}, but must be {wanted}.")
    if given["mode"] and given["options"]:
        raise UsageError("torch.compile takes a mode or options, not both. Pass one.")
