"""What a report says of recorded calls: how much of the package they cover, and its breaks."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

from compilegate_runner.records import Site

from ..catalog.recordings import Watched
from ..store.results import Results


def notes_of(runs: Sequence[Results]) -> Iterator[str]:
    for watched, checked in _coverage(runs):
        if watched.classes:
            yield f"{len(checked)} of {len(watched.classes)} module classes were checked."
        if watched.left_out or watched.unseen:
            yield (
                f"The caps left out {watched.left_out} distinct calls, "
                f"and {watched.unseen} later calls were not looked at."
            )


def lists_of(runs: Sequence[Results]) -> dict[str, list[str]]:
    unchecked, unreached, rows = set[str](), set[str](), set[str]()
    for watched, checked in _coverage(runs):
        unchecked |= set(watched.reached) - checked
        unreached |= set(watched.classes) - checked - set(watched.reached)
        rows.update(watched.unused_rows)
    return {
        "Graph breaks by line": list(_breaks([run for run in runs if run.watched])),
        "Module classes that were called, but not checked": list(_by_package(unchecked)),
        "Module classes that no test reached": list(_by_package(unreached)),
        "Rows of the suite `recorded` that name nothing in this recording": sorted(rows),
    }


def _coverage(runs: Sequence[Results]) -> Iterator[tuple[Watched, set[str]]]:
    """For each recording, the classes whose code ran in a call that was checked."""
    classes: dict[Watched, set[str]] = {}
    for run in runs:
        if run.watched:
            ran = (name for record in run.models for name in record.measurements.get("classes", ()))
            classes.setdefault(run.watched, set()).update(ran)
    return ((watched, ran & set(watched.classes)) for watched, ran in classes.items())


def _by_package(classes: Iterable[str]) -> Iterator[str]:
    packages: dict[str, list[str]] = {}
    for name in sorted(classes):
        *module, short = name.split(".")
        packages.setdefault(".".join(module[:2]), []).append(short)
    return (f"{package}: {', '.join(names)}" for package, names in packages.items())


def _breaks(runs: Sequence[Results]) -> Iterator[str]:
    places: dict[str, tuple[Site, set[str]]] = {}
    for record in (record for run in runs for record in run.models):
        for site in record.breaks:
            places.setdefault(site.place, (site, set()))[1].add(record.name.rpartition(".")[2])
    for site, subjects in sorted(places.values(), key=lambda one: (-len(one[1]), one[0].place)):
        yield f"{site} in {', '.join(sorted(subjects))}"
