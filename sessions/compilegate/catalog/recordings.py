"""Reading a recording: its calls, which become a suite's models, and the classes that it saw."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TypeVar

from compilegate_runner.watching import calls
from compilegate_runner.watching.calls import Call, Tally

from ..options.table import Options
from ..support.documents import read_record
from ..support.errors import UsageError
from .suite_rows import Skip
from .suites import Entry, Suite

_Part = TypeVar("_Part", Call, Tally)
# To parse every file of a library as large as transformers would be slow.
_CLASS = re.compile(r"^class (\w+)\((.*?)\):", re.MULTILINE | re.DOTALL)
_BASE = re.compile(r"(\w+)\s*(?:\[[^]]*\]\s*)?(?:,|$)")
_AS_RECORDED = ("dtype", "batch_size", "batch_size_file", "pretrained", "channels_last")
_NO_GRADIENTS = Skip("its own compile ran without gradients", mode="training")


@dataclass(frozen=True)
class Watched:
    """What a recording saw. ``left_out`` and ``unseen`` count the calls that a cap kept out."""

    classes: tuple[str, ...] = ()
    reached: tuple[str, ...] = ()
    left_out: int = 0
    unseen: int = 0
    unused_rows: tuple[str, ...] = ()


@dataclass(frozen=True)
class Recording:
    folder: Path
    calls: Sequence[Call] = ()
    tallies: Sequence[Tally] = field(default=(), repr=False)

    @property
    def paths(self) -> list[str]:
        """Where the code that made the calls was imported from."""
        paths = dict.fromkeys(path for call in self.calls for path in call.paths)
        return [path for path in paths if Path(path).exists()]

    @property
    def packages(self) -> dict[str, str]:
        """The folder or file of each watched name, or "" for one that no process imported."""
        pairs = (pair for tally in self.tallies for pair in tally.packages.items())
        return dict(sorted(pairs, key=lambda pair: bool(pair[1])))

    def watched(self, suite: Suite) -> Watched:
        tallies = self.tallies
        classes = {name for tally in tallies for name in tally.classes}
        classes.update(_classes_in(self.packages, {n for tally in tallies for n in tally.bases}))
        distinct = {digest for tally in tallies for digest in tally.distinct}
        return Watched(
            tuple(sorted(classes)),
            tuple(sorted(classes & {name for tally in tallies for name in tally.reached})),
            len(distinct - {calls.digest_of(call.likeness) for call in self.calls}),
            sum(tally.unseen for tally in tallies),
            tuple(sorted(suite.entries.keys() - classes - {call.subject for call in self.calls})),
        )


def read_recording(folder: Path) -> Recording:
    found = calls.within_the_caps(_read(folder, calls.CALL, Call))
    return Recording(folder.absolute(), found, list(_read(folder, calls.TALLY, Tally)))


def _read(folder: Path, suffix: str, kind: type[_Part]) -> Iterator[_Part]:
    for path in sorted(folder.glob(f"*{suffix}")):
        yield read_record(path, kind, calls.VERSION, "Record the calls again.")


def require_calls(recording: Recording) -> None:
    for name, place in recording.packages.items():
        if not place:
            raise UsageError(f"{name} was never imported, so it was not watched. Check its name.")
    if recording.calls:
        return
    if names := ", ".join(recording.packages):
        raise UsageError(
            f"no module of {names} was called and returned, so there is nothing to check. "
            "To record a Python module's functions, name that module."
        )
    raise UsageError(
        "no watched module, and nothing that torch.compile made, was called. Name the package to "
        "check, as in `pytest --compilegate=mylib` or `compilegate watch --package mylib`."
    )


def refuse_changes(options: Options) -> None:
    if options.task != "accuracy" or options.chose(*_AS_RECORDED):
        raise UsageError(
            "recorded calls are checked for accuracy, with their own dtypes, sizes and weights. "
            "Drop the flags that would change those."
        )


def suite_of(suite: Suite, recording: Recording, options: Options) -> Suite:
    """A model for each subject on the run's device, with the keys of its row if it has one."""
    refuse_changes(options)
    subjects: dict[str, list[Call]] = {}
    for call in recording.calls:
        if call.device == options.device:
            subjects.setdefault(call.subject, []).append(call)
    entries = {name: _entry(suite, name, its_calls) for name, its_calls in subjects.items()}
    return replace(suite, entries=entries)


def _entry(suite: Suite, name: str, its_calls: Sequence[Call]) -> Entry:
    entry = suite.entries.get(name, suite.template)
    assert entry is not None
    model = replace(entry.model, name=name, seconds=len(its_calls), fixed_batch=True)
    skips = [_NO_GRADIENTS] if all(call.without_gradients for call in its_calls) else []
    return replace(entry, model=model, skips=(*entry.skips, *skips), calls=tuple(its_calls))


def _classes_in(packages: Mapping[str, str], bases: Iterable[str]) -> set[str]:
    """Those that derive from a module class, by their source: no test need have imported them."""
    parents: dict[str, set[str]] = {}
    for package, place in packages.items():
        top = Path(place)
        if top.name != package.rpartition(".")[2]:
            continue
        for file in top.rglob("*.py"):
            module = ".".join([package, *file.relative_to(top).with_suffix("").parts])
            for name, listed in _CLASS.findall(file.read_text("utf-8", errors="replace")):
                parents[f"{module.removesuffix('.__init__')}.{name}"] = set(_BASE.findall(listed))
    known, found = set(bases), set[str]()
    while more := {name for name in parents.keys() - found if parents[name] & known}:
        found |= more
        known.update(name.rpartition(".")[2] for name in more)
    return found
