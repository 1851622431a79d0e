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
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from .store import Store, Tally, key_of

_DIRECTIVE = re.compile(rb"^[ \t]*#[ \t]*(?!pragma)(?:\\\n|.)*", re.MULTILINE)
_SEARCH_PATHS = ("-I", "-L", "-isystem")
_VARIABLES = (
    *("CPATH", "CPLUS_INCLUDE_PATH", "C_INCLUDE_PATH"),
    *("LIBRARY_PATH", "COMPILER_PATH", "GCC_EXEC_PREFIX"),
)


@dataclass(frozen=True)
class Headers:
    """The digest of every file that a build reads, and when each of them was last written."""

    digest: str
    written: dict[str, int]

    def unchanged(self) -> bool:
        return all(_written(name) == when for name, when in self.written.items())


@dataclass
class KeepingBuilds:
    """Takes the place of ``build``. ``notes`` is a folder that lasts for one run."""

    build: Callable[[str, str], None]
    store: Store
    toolchain: str
    notes: Path
    tally: Callable[[], Tally]
    _lock: threading.Lock = field(default_factory=threading.Lock)

    def __call__(self, cmd_line: str, cwd: str) -> None:
        words = shlex.split(cmd_line)
        sources = [word for word in words if word.endswith(".cpp")]
        if len(sources) != 1 or "-o" not in words[:-1] or not {"-shared", "-c"} & set(words):
            return self.build(cmd_line, cwd)
        at = words.index("-o")
        output, source = Path(cwd, words[at + 1]), Path(cwd, sources[0])
        command = [word for word in (*words[:at], *words[at + 2 :]) if word != sources[0]]
        headers = None if "-E" in command else self._headers(command, source, cwd)
        if headers is None:
            return self.build(cmd_line, cwd)
        flags = [_portable(word, cwd) for word in command]
        variables = [os.environ.get(name, "") for name in _VARIABLES]
        key = key_of(self.toolchain, headers.digest, source.read_bytes(), *variables, *flags)
        if entry := self.store.get(key):
            _replace(output, entry["binary"])
        else:
            self.build(cmd_line, cwd)
            if headers.unchanged():
                self.store.put(key, {"binary": output.read_bytes()})
        return self.tally().add(key, kept=bool(entry))

    def _headers(self, command: Sequence[str], source: Path, cwd: str) -> Headers | None:
        """Kernels with the same flags and directives include the same files, so they ask once."""
        directives = _DIRECTIVE.findall(source.read_bytes())
        beside = [str(source.parent)] if any(b'"' in line for line in directives) else []
        note = self.notes / f"{key_of(*command, *directives, *beside)}.json"
        with self._lock:
            noted = Headers(**json.loads(note.read_text())) if note.exists() else None
            if noted and noted.unchanged():
                return noted
            if headers := _ask_the_compiler(command, source, cwd):
                _replace(note, json.dumps(vars(headers)).encode())
            return headers


def _ask_the_compiler(command: Sequence[str], source: Path, cwd: str) -> Headers | None:
    def answer(*words: str | Path) -> str:
        done = subprocess.run(words, cwd=cwd, capture_output=True, text=True, check=True)
        return done.stdout

    try:
        rule = answer(*(word for word in command if word != "-c"), "-M", "-MT", "all", source)
        helpers = [answer(*command, f"-print-prog-name={name}") for name in ("cc1plus", "as", "ld")]
        included = shlex.split(rule.replace("\\\n", " "))[1:]
        names = [str(Path(cwd, name)) for name in included if Path(cwd, name) != source]
        names += filter(None, (shutil.which(helper.strip()) for helper in helpers))
        written = {name: _written(name) for name in names}
        return Headers(key_of(*(Path(name).read_bytes() for name in names)), written)
    except (subprocess.CalledProcessError, OSError, ValueError):
        return None  # the build itself will say what is wrong


def _portable(word: str, cwd: str) -> str:
    """Each env and run has folders of its own, so only the contents of files count."""
    if word.startswith(_SEARCH_PATHS):
        return word[:2]
    path = Path(cwd, word)
    return key_of(path.read_bytes()) if os.sep in word and os.path.isfile(path) else word


def _written(name: str) -> int:
    return os.stat(name).st_ctime_ns if os.path.exists(name) else 0


def _replace(path: Path, data: bytes) -> None:
    draft = path.with_name(uuid.uuid4().hex)
    draft.write_bytes(data)
    draft.replace(path)
