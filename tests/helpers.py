"""Throw-away repositories, and results to feed the gate with."""

import json
import os
import shutil
import subprocess
import sys
import textwrap
from dataclasses import dataclass, replace
from pathlib import Path

from compilegate.gate.scope import Scope
from compilegate.reports.report import Report
from compilegate.store.expectations import Names, gated
from compilegate.store.results import Place, Results, write_results
from compilegate_runner.records import Cause, Record, Status

ROOT = Path(__file__).parents[1]
FIXTURES = Path(__file__).with_name("fixtures")
FAULTS = ROOT / "tools" / "planted" / "faults.py"
CPU = Scope("cpu", "eager", "inference", "float32", "plain")


@dataclass
class Done:
    code: int
    out: str
    text: str


def execute(command, cwd, env=None):
    # The torch that some tests import names its cache in this process's environment.
    inherited = {k: v for k, v in os.environ.items() if not k.startswith(("TORCHIND", "TRITON"))}
    done = subprocess.run(
        list(map(str, command)),
        cwd=cwd,
        env={**inherited, **(env or {})},
        capture_output=True,
        text=True,
    )
    assert "Traceback" not in done.stderr, done.stderr
    return Done(done.returncode, done.stdout, done.stdout + done.stderr)


class Repo:
    """A user's repository, with the fixture models and backends in it."""

    def __init__(self, root, table=""):
        self.root = root
        self.env = {}
        self.write("noxfile.py", "import compilegate\n\ncompilegate.register()\n")
        self.write("pyproject.toml", table)
        for name in ("models.py", "backends.py"):
            shutil.copy(FIXTURES / name, root)

    def add_own_sessions(self):
        """The sessions that only compilegate's own repository has."""
        self.env["PYTHONPATH"] = str(ROOT / "tools")
        self.write("noxfile.py", "import own_sessions\n\nown_sessions.register()\n")

    def write(self, name, text):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text))
        return path

    def cli(self, *arguments, **env):
        return execute(
            [sys.executable, "-m", "compilegate", *arguments], self.root, {**self.env, **env}
        )

    def nox(self, *arguments, **env):
        return execute([sys.executable, "-m", "nox", *arguments], self.root, {**self.env, **env})

    def bench(self, models, *flags, **env):
        """Run factories of models.py. Returns the process, and the records by name."""
        only = [f"--only=models.py:{name}" for name in models]
        if not any(str(flag).startswith("--probes") for flag in flags):
            only.append("--probes=none")
        done = self.cli("bench", "custom", "--device=cpu", "--output=out.csv", *only, *flags, **env)
        return done, self.records("out.json")

    def records(self, name):
        """By name, and each with its first ``cause`` as a sentence."""
        models = json.loads((self.root / name).read_text())["models"]
        return {
            model["name"]: {**model, "cause": Record.from_json(model).cause} for model in models
        }


def git(folder, *arguments):
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.invalid"]
    command = ["git", *identity, "-c", "protocol.file.allow=always", *map(str, arguments)]
    return subprocess.run(
        command, cwd=folder, check=True, capture_output=True, text=True
    ).stdout.strip()


def commit(folder, files):
    """Commit files to a repository, which is made if need be, and return the commit."""
    folder.mkdir(parents=True, exist_ok=True)
    git(folder, "init", "--quiet", "--initial-branch=main")
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(textwrap.dedent(text))
    git(folder, "add", "--all")
    git(folder, "commit", "--quiet", "--allow-empty", "--message=change")
    return git(folder, "rev-parse", "HEAD")


def torchbench_model(name, body="return self.linear(x).relu()", batch_size=3):
    """The files of a model that follows TorchBench's API."""
    source = f"""
        import torch

        class Net(torch.nn.Module):
            def __init__(self):
                super().__init__()
                self.linear = torch.nn.Linear(8, 8)

            def forward(self, x):
                {body}

        class Model:
            def __init__(self, test, device, batch_size, extra_args):
                self.batch_size = batch_size or {batch_size}

            def get_module(self):
                return Net(), (torch.randn(self.batch_size, 8),)
    """
    return {"torchbenchmark/__init__.py": "", f"torchbenchmark/models/{name}/__init__.py": source}


def record(name, status="pass", cause="", **counters):
    usual = {
        "calls_captured": 100,
        "unique_graphs": 1,
        "graph_breaks": 0,
        "fallbacks_to_eager": 0,
        "recompiles": 0,
        "breaks": counters.get("graph_breaks", 0),
    }
    return Record(
        name,
        Status(status),
        (Cause(cause),) if cause else (),
        counters={**usual, **counters},
        timings={"compile": 1.5},
    )


def save(csv, *records, config="cfg", shard=1, shards=1, runs=None, layers=(), scope=CPU, **fields):
    """Write a run's files as a session does, gated against ``layers``."""
    place = Place(config, shard, shards, runs or (csv.stem,), listed_as=f"{config}-{shard}")
    fields = {"suite": "suite", "task": "accuracy", "versions": {"torch": "9.9"}, **fields}
    results = Results(csv.stem, scope=scope, models=records, place=place, **fields)
    results = gated(results, layers, Names())
    write_results(csv, results)
    return results


def verdict_of(results):
    return Report.of({Path("run.csv"): results})


def timed(name, speedup, samples=30):
    seconds = {"eager_seconds": [speedup] * samples, "compiled_seconds": [1.0] * samples}
    return replace(record(name), measurements={**seconds, "eager_bytes": 2, "compiled_bytes": 1})
