"""Standing between Inductor and the C++ compiler."""

from __future__ import annotations

import json
import os
import re
import shlex
import shutil
import subprocess
import threading
import uuid
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from .store import Store, Tally, key_of

DIRECTIVE = re.compile(rb"^[ \t]*#[ \t]*(?!pragma)(?:\\\n|.)*", re.MULTILINE)
_PATH = re.compile(r"""/[^\s"':,]+""")


@dataclass(frozen=True)
class Command:
    """A call of the compiler with one source. ``words`` has neither that nor the output."""

    words: tuple[str, ...]
    source: Path
    output: Path

    @classmethod
    def parse(cls, line: str, cwd: str | Path) -> Command | None:
        words = shlex.split(line)
        sources = [word for word in words if word.endswith((".cpp", ".hpp"))]
        if len(sources) != 1 or "-o" not in words[:-1] or not {"-shared", "-c", "-E"} & set(words):
            return None
        at = words.index("-o")
        rest = tuple(word for word in (*words[:at], *words[at + 2 :]) if word != sources[0])
        return cls(rest, Path(cwd, sources[0]), Path(cwd, words[at + 1]))

    def ask(self, *flags: str) -> subprocess.CompletedProcess[str]:
        words = [self.words[0], str(self.source), *self.words[1:], *flags]
        folder = self.source.parent
        return subprocess.run(words, cwd=folder, capture_output=True, errors="replace", check=True)


@dataclass(frozen=True)
class Setup:
    """The digest of all that a build depends on but its source, and the times of those files."""

    digest: str
    written: dict[str, int]

    def unchanged(self) -> bool:
        return all(_written(name) == when for name, when in self.written.items())


@dataclass
class KeepingBuilds:
    """Takes the place of ``build``. ``notes`` is a folder that lasts for one run."""

    build: Callable[[str, str], None]
    store: Store
    notes: Path
    tally: Callable[[], Tally]
    _lock: threading.Lock = field(default_factory=threading.Lock)

    def __call__(self, cmd_line: str, cwd: str) -> None:
        command = Command.parse(cmd_line, cwd)
        if command is None or (setup := self.setup_of(command)) is None:
            return self.build(cmd_line, cwd)
        if "-E" in command.words:
            # Inductor names its precompiled header after this output, which would lack the macros.
            return write(command.output, setup.digest.encode())
        key = key_of(setup.digest, command.source.read_bytes())
        if entry := self.store.get(key):
            write(command.output, entry["binary"])
        else:
            self.build(cmd_line, cwd)
            if setup.unchanged():
                self.store.put(key, {"binary": command.output.read_bytes()})
        return self.tally().add(key, kept=bool(entry))

    def setup_of(self, command: Command) -> Setup | None:
        """Kernels with the same plan and directives include the same files, so they ask once."""
        directives = DIRECTIVE.findall(command.source.read_bytes())
        beside = [str(command.source.parent)] if any(b'"' in line for line in directives) else []
        paths = [f"{name}={value}" for name, value in os.environ.items() if name.endswith("PATH")]
        try:
            plan = _plan(command)
            note = self.notes / f"{key_of(plan, *directives, *beside, *paths)}.json"
            with self._lock:
                noted = Setup(**json.loads(note.read_text())) if note.exists() else None
                if noted is None or not noted.unchanged():
                    noted = _setup(command, plan)
                    write(note, json.dumps(vars(noted)).encode())
                return noted
        except (subprocess.CalledProcessError, OSError, ValueError):
            return None  # the build itself will say what is wrong


def _plan(command: Command) -> str:
    """What the driver would run, with a wrapper's flags and with ``-march=native`` spelt out."""
    steps = command.ask("-###", "-save-temps", "-o", "out").stderr
    steps = steps.replace(str(command.source), "").replace(command.source.stem, "")
    return "\n".join([shutil.which(command.words[0]) or "", *command.words, steps])


def _setup(command: Command, plan: str) -> Setup:
    """Each env and run has folders of its own, so only the contents of files count."""
    included = shlex.split(command.ask("-M", "-MT", "all").stdout.replace("\\\n", " "))[1:]
    tools = [command.ask(f"-print-prog-name={name}").stdout.strip() for name in ("as", "ld")]
    names = [str(command.source.parent / name) for name in included]
    names += filter(None, map(shutil.which, tools))
    names += filter(os.path.isfile, _PATH.findall(plan))
    written = {name: _written(name) for name in names if Path(name) != command.source}
    portable = _PATH.sub(lambda path: "" if os.path.exists(path[0]) else path[0], plan)
    return Setup(key_of(portable, *(Path(name).read_bytes() for name in written)), written)


def _written(name: str) -> int:
    return os.stat(name).st_ctime_ns if os.path.exists(name) else 0


def write(path: Path, data: bytes) -> None:
    draft = path.with_name(uuid.uuid4().hex)
    draft.write_bytes(data)
    draft.replace(path)
