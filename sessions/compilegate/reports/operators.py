"""Which ATen ops the backends of some runs were given, and which core ops none of them was."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from ..store.results import Results
from ..support.console import table

HEADER = ("op", "backend", "dtypes", "models", "handed back to eager")


@dataclass(frozen=True)
class Operator:
    """``in_eager`` counts the models in which eager's own kernel ran it."""

    name: str
    backend: str
    dtypes: tuple[str, ...]
    models: int
    in_eager: int

    @property
    def cells(self) -> list[object]:
        return [self.name, self.backend, " ".join(self.dtypes), self.models, self.in_eager]


def operators_of(runs: Sequence[Results]) -> list[Operator]:
    found: dict[tuple[str, str], tuple[set[str], set[object], set[object]]] = {}
    for run in runs:
        for record in run.models:
            backend = (
                f"{record.measurements.get('backend') or run.scope.backend}/{run.scope.device}"
            )
            for name, its_dtypes in record.effects.get("operators", {}).items():
                dtypes, models, in_eager = found.setdefault((name, backend), (set(), set(), set()))
                dtypes.update(its_dtypes)
                models.add((run.suite, record.name))
                if name in record.effects["eager_operators"]:
                    in_eager.add((run.suite, record.name))
    return [
        Operator(*key, tuple(sorted(dtypes)), len(models), len(in_eager))
        for key, (dtypes, models, in_eager) in sorted(found.items())
    ]


def unreached(runs: Sequence[Results], operators: Sequence[Operator]) -> list[str]:
    core = {name for run in runs for name in run.core_operators}
    return sorted(core - {operator.name for operator in operators})


def as_text(runs: Sequence[Results]) -> str:
    return "\n\n".join(_parts(runs))


def _parts(runs: Sequence[Results]) -> Iterator[str]:
    if not (operators := operators_of(runs)):
        yield "These results name no op. Only accuracy runs of 0.3 and later record them."
        return
    yield table([HEADER, *(operator.cells for operator in operators)])
    if core := {name for run in runs for name in run.core_operators}:
        missing = unreached(runs, operators)
        share = f"{len(missing)} of the {len(core)} core ATen ops"
        yield f"Nothing reached {share}: {', '.join(missing)}"
    else:
        yield "Every pass was reused, so torch was not asked for its core ops. Pass --no-cache."
