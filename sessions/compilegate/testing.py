"""One assertion for pytest. It uses the torch at hand, and imports it only when it is called."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

from compilegate_runner.protocol import Model, Settings
from compilegate_runner.records import Record, Status

from .gate.outcomes import outcomes_of
from .gate.rules import Expectations, gate
from .gate.verdict import Kind
from .support.errors import UsageError
from .support.probes import chosen_probes

__all__ = ["assert_compiles"]


def assert_compiles(
    model: Callable[..., Any],
    args: Any = (),
    kwargs: Mapping[str, Any] | None = None,
    *,
    backend: str | Callable[..., Any] = "inductor",
    training: bool = False,
    probes: str | Iterable[str] = "all",
    script: Callable[[Any], Any] | None = None,
    max_graph_breaks: int | None = None,
    max_recompiles: int | None = None,
    dynamic: bool | None = None,
    mode: str | None = None,
    options: Mapping[str, Any] | None = None,
    fullgraph: bool = False,
    loss: Callable[[Any], Any] | None = None,
    tolerance: float | None = None,
    locate: bool = False,
) -> None:
    """Raise an AssertionError that lists every way in which ``model``, compiled, is not eager.

    ``model`` is a module or a function, and ``args`` and ``kwargs`` are one ordinary example.
    ``probes`` names the other inputs to try, and ``script(model)`` is code that uses the model.
    ``backend``, ``dynamic``, ``mode``, ``options`` and ``fullgraph`` go to ``torch.compile``.
    ``locate`` also looks for the first wrong op and its line, which takes more compiles.
    The model, the inputs, the random state and torch's settings are left as they were.
    """
    __tracebackhide__ = True
    from compilegate_runner import compiling, guest, references
    from compilegate_runner.models.cases import subject_of

    if not callable(model):
        raise UsageError(f"the model is a {type(model).__name__}. Pass a module or a function.")
    if mode and options:
        raise UsageError("torch.compile takes a mode or options, not both. Pass one.")
    try:
        subject = subject_of((model, args, kwargs), "the call", has_script=False)
        resolved = backend if callable(backend) else compiling.find_backend(backend)
    except (TypeError, references.UnknownName) as error:
        raise UsageError(str(error)) from None
    name = getattr(model, "__name__", type(model).__name__)
    replays = mode in ("reduce-overhead", "max-autotune") or "triton.cudagraphs" in (options or {})
    settings = Settings(
        mode="training" if training else "inference",
        backend=backend if isinstance(backend, str) else getattr(backend, "__name__", "a backend"),
        backend_options=options or {},
        compile_mode=mode or "",
        dynamic={True: "all", False: "never", None: ""}[dynamic],
        cudagraphs=replays,
        fullgraph=fullgraph,
        iterations=3 if replays else 2,
    )
    row = Model(
        name, "call", "", tolerance=tolerance, fixed_batch=True, **chosen_probes(probes)._asdict()
    )
    subject = replace(subject, loss=loss, script=script)
    record, place = guest.check(subject, row, settings, resolved, locate=locate)
    limits = {"graph_breaks": max_graph_breaks, "recompiles": max_recompiles}
    budgets = {metric: limit for metric, limit in limits.items() if limit is not None}
    if problems := list(_problems(record, budgets)):
        problems += [f"the first wrong op is {place}" if place else "no op was located"] * locate
        heading = f"{name} does not compile faithfully with {settings.backend}:"
        raise AssertionError("\n  ".join([heading, *problems]))
    if record.counters["recompile_limits_hit"]:
        partly = f"{name} hit dynamo's recompile limit, so it was partly compared in eager"
        warnings.warn(partly, stacklevel=2)


def _problems(record: Record, budgets: Mapping[str, int]) -> Iterator[str]:
    example = record.without_probes()
    for part in (example, *record.probes):
        yield from (f"{part.status}: {cause}" for cause in part.causes)
    if example.counters.get("unique_graphs"):  # the budgets hold whether or not the values do
        counted = outcomes_of([replace(example, status=Status.PASS, causes=())])
        verdict = gate(counted, (), Expectations(budgets={record.name: budgets}))
        yield from (line for finding in verdict.of_kind(Kind.FAILED) for line in finding.details)
