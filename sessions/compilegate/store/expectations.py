"""Gathering what is expected of a run from disk, and finding what can apply to nothing."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path

from ..catalog.project import Project, ProjectRow
from ..gate.judge import Expected, judge_all
from ..gate.scope import ANY, Scope, winner
from ..options.derived import backend_name
from ..options.table import BACKENDS
from ..support.errors import UsageError, nearest, unknown
from ..support.files import file_name, shown
from .baselines import Baseline, baseline_path, read_baseline, rows_for
from .quarantine import quarantined, read_quarantine
from .results import Results

_DEVICES = ("cpu", "cuda", "xpu", "mps", "hpu", "npu", "xla", "mtia")
_MOST_UNMATCHED = 20
_MOST_COMPARISONS = 50_000  # of an unknown name with a known one


@dataclass(frozen=True)
class Names:
    """The names in use in a project. An open suite may also run models that it does not list."""

    suites: Mapping[str, Collection[str]] = field(default_factory=dict)
    open_suites: Collection[str] = ()
    backends: Collection[str] = ()
    devices: Collection[str] = ()

    @classmethod
    def of(cls, project: Project) -> Names:
        suites, configs = project.suites, project.configs.values()
        return cls(
            {name: suite.entries for name, suite in suites.items()},
            [name for name, suite in suites.items() if suite.is_open],
            {backend_name(config.options.backend) for config in configs},
            {config.options.device for config in configs},
        )


def layers_of(project: Project, results: Results, overlay: str = "") -> tuple[Path, ...]:
    recorded = results.baselines and project.root / results.baselines
    return project.baseline_layers(overlay or recorded)


def require_folders(folders: Iterable[str | Path], project: Project | None = None) -> None:
    """A mistyped folder of baselines would otherwise read as one with no rows."""
    usual = project and project.root / ProjectRow().baselines  # which need not exist yet
    for folder in map(Path, filter(None, folders)):
        if folder != usual and not folder.is_dir():
            raise UsageError(
                f"the baselines' folder {shown(folder)} does not exist. "
                "Correct its name, or make it with --accept."
            )


def expectations(
    runs: Sequence[Results], layers: Sequence[Path], names: Names, *, strict: bool
) -> tuple[Expected, tuple[str, ...]]:
    """For the shards of one run. With it come the expectations that can match nothing."""
    first, planned = runs[0], [name for run in runs for name in run.records]
    files = [read_baseline(baseline_path(layer, first.pin_set, first.suite)) for layer in layers]
    for file in files:
        file.respell(planned)
    rows = rows_for(files, first.scope)
    if first.task != "accuracy":  # other batch sizes may take other paths through a model
        rows = {name: replace(row, counts={}) for name, row in rows.items()}
    expected = Expected(
        rows,
        budgets={model: limits for run in runs for model, limits in run.budgets.items()},
        targets={model: targets for run in runs for model, targets in run.targets.items()},
        quarantined=quarantined(layers, runs),
        known_breaks={model: known for file in files for model, known in file.breaks.items()},
        counted=first.task == "accuracy",
        require_baseline=any(run.require_baseline for run in runs),
        strict=strict,
    )
    problems = islice(_unmatched(runs, layers, files, names), _MOST_UNMATCHED)
    return expected, tuple(dict.fromkeys(problems))


def gated(results: Results, layers: Sequence[Path], names: Names) -> Results:
    expected, unmatched = expectations([results], layers, names, strict=results.strict)
    return replace(results, findings=judge_all(results.checks, (), expected), unmatched=unmatched)


def _unmatched(
    runs: Sequence[Results], layers: Sequence[Path], files: Sequence[Baseline], names: Names
) -> Iterator[str]:
    run = runs[0]
    planned = {name for shard in runs for name in (*shard.records, *shard.skipped)}
    measured = [measurement for file in files for measurement in file.measured]
    named = [
        (model, row.scope, where)
        for file, where in ((file, shown(file.path)) for file in files)
        for (model, _), rows in file.rows.items()
        for row in rows
    ]
    for where, excuse, scope in read_quarantine(layers):
        if excuse.suite.lower() == run.suite.lower():
            named.append((excuse.model, scope, where))
        elif names.suites and excuse.suite.lower() not in map(str.lower, names.suites):
            yield str(unknown("suite", excuse.suite, names.suites, where))
    for layer in layers:
        yield from _stray_files(layer, run, {run.suite, *names.suites}, bool(names.suites))

    scopes = [run.scope, *(measurement.scope for measurement in measured)]
    yield from _misspelt_scopes({scope: where for _, scope, where in named}, scopes, names)
    closed = run.suite in names.suites and run.suite not in names.open_suites
    models = {*planned, *names.suites.get(run.suite, ())}
    if not closed:
        models.update(model for measurement in measured for model in measurement.models)
    yield from _unknown_models({model: where for model, _, where in named}, models, closed)
    yield from _lost_rows(run, planned, files)


def _misspelt_scopes(named: Mapping[Scope, str], used: list[Scope], names: Names) -> Iterator[str]:
    """Any name may be a vendor's, so only one that is nearly a known name is taken for a slip."""
    for axis, usual in (
        ("device", {*_DEVICES, *names.devices}),
        ("backend", {*BACKENDS, *names.backends}),
    ):
        known = usual | {getattr(scope, axis) for scope in used}
        for word, where in {getattr(scope, axis): where for scope, where in named.items()}.items():
            if word not in (ANY, *known) and nearest(word, known, 0.65):
                yield str(unknown(axis, word, known, where))


def _unknown_models(named: Mapping[str, str], models: set[str], closed: bool) -> Iterator[str]:
    lowered = {model.lower() for model in models}
    strangers = [model for model in named if model.lower() not in lowered]
    affordable = max(1, _MOST_COMPARISONS // len(models))
    for model in strangers[:affordable]:
        if closed or nearest(model, models, 0.6):
            yield str(unknown("model", model, models, named[model]))
    if closed and (more := strangers[affordable:]):
        yield f"{named[more[0]]}: {len(more)} more models are unknown, such as {more[0]!r}."


def _lost_rows(run: Results, planned: Collection[str], files: Sequence[Baseline]) -> Iterator[str]:
    for file in files:
        for model, scopes in file.measured_scopes().items():
            rows = (row for layer in files for row in layer.rows.get((model, ""), ()))
            if model in planned and run.scope in scopes and not winner(rows, run.scope):
                yield (
                    f"{shown(file.path)}: {model} was accepted in {run.scope}, but has no row "
                    f"for it. Accept it again, or take it out of {file.record_path.name} too."
                )


def _stray_files(layer: Path, run: Results, suites: set[str], all_known: bool) -> Iterator[str]:
    own, folder = file_name(run.suite).lower(), layer / file_name(run.pin_set)
    wanted = {own: folder / f"{own}.csv", "targets": folder / "targets.csv"}
    wanted["quarantine"] = layer / "quarantine.toml"
    stems = {"targets", *(file_name(suite).lower() for suite in suites)}
    paths = sorted(path for path in (*layer.glob("*"), *layer.glob("*/*")) if path.is_file())
    present = {str(path).lower() for path in paths}
    for path in paths:
        name, parent = path.name.lower(), path.parent.name.lower()
        here = parent == folder.name.lower()
        misplaced = path.parent == layer or (
            parent != "default" and nearest(parent, ["default"], 0.7)
        )
        meant = wanted.get(name.partition(".")[0])
        if meant and (here or misplaced) and not name.endswith(".measured.json"):
            # A copy such as mine.csv.bak misleads nobody while the file itself is there.
            is_copy = name != meant.name and str(meant).lower() in present
            if str(path).lower() != str(meant).lower() and not is_copy:
                yield f"{shown(path)} is never read. Move it to {shown(meant)}."
        is_stranger = here and name.endswith(".csv") and not (meant or name[:-4] in stems)
        if is_stranger and (all_known or nearest(path.stem, suites, 0.6)):
            yield str(unknown("suite", path.stem, suites, shown(path)))
