"""The reference page: commands, flags, keys, variables and statuses."""

from __future__ import annotations

import argparse
import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from msgspec import inspect

from compilegate.catalog.configs import ConfigRow, RunRow
from compilegate.catalog.project import Project, ProjectRow
from compilegate.catalog.suite_rows import ModelRow, Skip, SuiteRow
from compilegate.cli import bump
from compilegate.cli.main import main_parser
from compilegate.envs.pins import Edit, PinRow, Recipe
from compilegate.options.flags import REFUSED_FLAGS, add_flags
from compilegate.options.table import OPTIONS
from compilegate.store.quarantine import Excuse
from compilegate.support.files import write_together
from compilegate.support.tables import in_words
from compilegate_runner.records import Status
from studies import faults, sensitivity, speed

from .keys import Key, keys_of
from .schema import as_schema

_INTRODUCTION = """\
# Reference

This page lists every command, flag, key, status, file format and term. \
`compilegate reference` prints it, and the tests \
check that it is current. For an editor, `compilegate reference --schema` prints \
[a JSON schema](compilegate.schema.json) of the table in `pyproject.toml`.

A command exits with 0 for a verdict that passes, 1 for one that fails, 2 if its input is \
unusable or a program or the network fails, and 130 if it is interrupted."""
_IN_A_CLONE = "This session exists only in a clone of compilegate."
_TABLES = (
    ("`[tool.compilegate]`", ProjectRow),
    ("A config", ConfigRow),
    ("One of a config's `runs`", RunRow),
    ("A suite", SuiteRow),
    ("A model", ModelRow),
    ("One of a model's `skip` entries", Skip),
    ("A pin", PinRow),
    ("A pin's `build`", Recipe),
    ("One of a build's `edits`", Edit),
    ("A quarantine entry", Excuse),
)


def main(project: Project, arguments: Sequence[str]) -> int:
    write_together({project.root / "docs" / name: text for name, text in pages().items()})
    return 0


def pages() -> dict[str, str]:
    (commands,) = (action.choices for action in main_parser()._actions if action.choices)
    assert isinstance(commands, dict)
    sessions = {"bump": bump.parser(), "sensitivity": sensitivity.parser(), "speed": speed.parser()}
    sessions["faults"] = faults.parser()
    return {"reference.md": _markdown(commands, sessions), "compilegate.schema.json": as_schema()}


def _markdown(
    commands: Mapping[str, argparse.ArgumentParser], sessions: Mapping[str, argparse.ArgumentParser]
) -> str:
    parts = [_INTRODUCTION, "## Commands"]
    parts += [part for name in commands for part in _command(f"compilegate {name}", commands[name])]
    for name, parser in sessions.items():
        heading, *rest = _command(f"nox -s {name}", parser)
        parts += [heading if name == "bump" else f"{heading}\n\n{_IN_A_CLONE}", *rest]
    parts += [*_flags_of_a_run(), "## Keys"]
    for title, row in _TABLES:
        rows = ([f"`{key.name}`", _value(key), key.meaning] for key in keys_of(row))
        parts += [f"### {title}", _table(["Key", "Value", "Meaning"], rows)]
    statuses = ([f"`{status}`", status.meaning] for status in Status)
    parts += ["## Statuses", _table(["Status", "Meaning"], statuses)]
    parts += [Path(__file__).with_name("appendix.md").read_text("utf-8").strip(), *_refused()]
    return "\n\n".join(parts) + "\n"


def _command(title: str, parser: argparse.ArgumentParser) -> Iterator[str]:
    yield f"### {title}"
    yield (parser.description or "").strip().replace("After --,", "After `--`,")
    if examples := [line.strip() for line in (parser.epilog or "").splitlines()[1:]]:
        yield "\n".join(["```sh", *examples, "```"])
    _, *own = parser._actions
    shared = [
        action for action in own if action.dest in OPTIONS and action.default == argparse.SUPPRESS
    ]
    if len(shared) > len(OPTIONS) / 2:
        own = [action for action in own if action not in shared]
        yield "It takes the [flags of a run](#flags-of-a-run)."
    if own:
        yield _table(["Argument", "Meaning"], map(_argument, own))


def _flags_of_a_run() -> Iterator[str]:
    yield "## Flags of a run"
    yield "A session takes these after `--`, as in `nox -s inductor_timm-1 -- --only repvgg_a2`."
    add_flags(parser := argparse.ArgumentParser(add_help=False), OPTIONS)
    for group in (each for each in parser._action_groups if each._group_actions):
        yield f"### {str(group.title).capitalize()}"
        yield _table(["Flag", "Meaning"], map(_argument, group._group_actions))


def _argument(action: argparse.Action) -> list[str]:
    value = "|".join(map(str, action.choices or ())) or str(action.metavar or action.dest.upper())
    names = [f"`{flag}`" for flag in action.option_strings] or [f"`{value}`"]
    if action.option_strings and action.nargs != 0:
        names[0] = f"`{action.option_strings[0]} {value}`"
    text = action.help or ""
    return [", ".join(names), f"{text[:1].upper()}{text[1:]}."]


def _value(key: Key) -> str:
    kind = key.kind
    words = {inspect.AnyType: "see its meaning", inspect.DataclassType: "a table"}
    text = words.get(type(kind)) or in_words(kind).removesuffix(" in quotes")
    choice = kind.item_type if isinstance(kind, inspect.VarTupleType) else kind
    if isinstance(choice, inspect.LiteralType):
        choices = ", ".join(f"`{each}`" for each in choice.values if each)
        text = f"{'one' if choice is kind else 'any'} of {choices}"
    return f"{text}; default `{json.dumps(key.default)}`" if key.default else text


def _refused() -> Iterator[str]:
    yield "## Upstream's flags that are refused"
    flags: dict[str, list[str]] = {}
    for flag, reason in REFUSED_FLAGS.items():
        flags.setdefault(reason, []).append(f"`{flag}`")
    rows = ([", ".join(its), f"{reason[:1].upper()}{reason[1:]}."] for reason, its in flags.items())
    yield _table(["Flags", "Reason or replacement"], rows)


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(
        f"| {' | '.join(c.replace('|', chr(92) + '|') for c in line)} |" for line in lines
    )
