"""Triage of one failure. This process only directs: models and compilers run in its forks."""

from __future__ import annotations

import copyreg
import json
import os
import pkgutil
import re
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Generator, Iterable
from contextlib import closing, nullcontext
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import torch

from .. import compiling, effects, worker
from ..drafts import draft_of
from ..failures import shortened
from ..processes.forks import Ended, Forks, Task
from ..protocol import Job, Settings
from ..records import Record, Status, how_it_ended
from . import bisection, capture, remedies
from .attempt import symptom_of, trial_of
from .findings import CODE, DATA, FINDINGS, SCRIPT, Findings
from .program import Aspect, Program, Symptom
from .recording import noting_where_built
from .script import Script
from .shrinking import Shrinker

_READY, _SOUND = "eager has run it", "it does not fail"
_KERNEL = re.compile(r"^(\w+) = async_compile\.\w+\(.*?^'''.*?$", re.MULTILINE | re.DOTALL)
_EXCEPTION = re.compile(r"^[\w.]*(?:Error|Exception|Failed|Unsupported)(?::.*|$)", re.MULTILINE)
_MOST_SCRIPTS = 3
Say = Callable[[Any], None]


@dataclass
class Investigation:
    """The files in the job's folder are replaced at every step, so an interrupt loses nothing."""

    job: Job
    failure: Record
    forks: Forks
    progress: Callable[[str], None]
    findings: Findings = field(default_factory=Findings)

    def run(self) -> None:
        torch.set_num_threads(1)  # an OpenMP pool does not survive a fork
        self.progress("recording the model's ops in eager")
        programs, trouble = self._captured()
        if not programs:
            return self._note(outcome=f"its ops could not be recorded ({trouble})", finished=True)
        self._note(recorded_ops=max((len(program.ops) for program in programs), default=0))
        self.progress(f"looking among {self.findings.recorded_ops} ops for a part that fails")
        shrinker = Shrinker(self._attempts, self.job.triage_seconds, self._improved)
        if not shrinker.start(programs):
            late = "no failing part was found within the time limit"
            sound = "no list of the model's ops fails when it is compiled by itself"
            return self._note(outcome=sound if shrinker.in_time else late, finished=True)
        shrinker.shrink_ops()
        in_backward = shrinker.best.symptom.aspect is Aspect.GRADIENT
        self._note(culprit=shrinker.culprit().origin, in_backward=in_backward)
        self.progress(f"the first wrong op is {self.findings.where()}")
        shrinker.shrink_tensors()
        self._note(finished=shrinker.in_time)
        self.progress("running the reproducer in a fresh process, and trying other settings")
        self._explain(shrinker.best)
        for program in shrinker.history[-2::-1][: _MOST_SCRIPTS - 1]:
            if not self.findings.reproduced:
                self._improved(program)
                self._heed_script(*self._all([self._run_script]))
        return None

    def _captured(self) -> tuple[list[Program], str]:
        """The programs, and why there are none, if so."""
        saved = Path(self.job.scratch, "programs.pt")

        def record(say: Say) -> None:
            compiling.configure(_plain(self.job.settings))
            plain = capture.switches()
            with noting_where_built():
                trial = worker.load_trial(self.job, self.job.models[0])
            # Unlike a dtype, a memory format does not know how to be pickled.
            copyreg.pickle(torch.memory_format, lambda each: (pkgutil.resolve_name, (str(each),)))
            torch.save(capture.programs_of(trial, self.failure, plain), saved)
            say(True)

        (ended,) = self._all([record])
        print(ended.log, file=sys.stderr)
        if not ended.said:
            return [], shortened(ended.log.strip().rpartition("\n")[2], 300) or how_it_ended(
                ended.code
            )
        return list(torch.load(saved, weights_only=False, mmap=True)), "it calls no torch op"

    def _attempts(
        self, programs: Iterable[Program], deadline: float
    ) -> Generator[Symptom | None, None, None]:
        tasks = (partial(self._attempt, program) for program in programs)
        with closing(self.forks.run(tasks, deadline)) as ends:
            yield from map(self._symptom, ends)

    def _attempt(self, program: Program, say: Say, *, keep_code: bool = False) -> None:
        def keep(code: str) -> None:  # at once, since running it may end the process
            with Path(self.job.triage, CODE).open("a") as file:
                file.write(code)

        compiler = _compiler(program.settings)
        with effects.gathering(keep) if keep_code else nullcontext():
            model, ready = self.job.models[0], partial(say, _READY)
            say(symptom_of(program, model, self.failure, compiler, ready) or _SOUND)

    def _symptom(self, ended: Ended) -> Symptom | None:
        if ended.code == 1:
            print(ended.log, file=sys.stderr)
        if self.failure.status is Status.CRASHED:
            died = (ended.said and ended.code < 0) or (ended.said == _READY and ended.code != 1)
            return Symptom(Aspect.RUNNING) if died else None
        return ended.said if isinstance(ended.said, Symptom) else None

    def _improved(self, program: Program) -> None:
        script, folder = Script(program), Path(self.job.triage)
        if script.data:
            with draft_of(folder / DATA) as draft:
                torch.save([tensor.clone() for tensor in script.data], draft)
        self._write(SCRIPT, script.text())
        if not script.data:
            (folder / DATA).unlink(missing_ok=True)
        self._note(ops=tuple(op.origin for op in program.ops))
        elements = sum(value.tensor.numel() for _, value in program.tensors(program.calls[-1]))
        self.progress(f"still failing: {len(program.ops)} ops on {elements} elements")

    def _explain(self, program: Program) -> None:
        stages, settings = dict(remedies.stages(program)), dict(remedies.settings(program))
        others = [partial(self._attempt, each) for each in (*stages.values(), *settings.values())]
        code = partial(self._attempt, program, keep_code=program.settings.uses_inductor)
        bisector = partial(self._bisect, program)
        script, bisected, _, *ends = self._all([self._run_script, bisector, code, *others])
        self._heed_script(script)
        # Only a clear pass counts: a program that now fails in another way has not been mended.
        fails = [ended.said != _SOUND or bool(ended.code) for ended in ends]
        self._note(
            stages=dict(zip(stages, fails, strict=False)),
            settings=dict(zip(settings, fails[len(stages) :], strict=True)),
            bisector=bisected.said or "",
            kernel=self._kernel(),
        )

    def _bisect(self, program: Program, say: Say) -> None:
        """torch's bisector needs a failure of Inductor that the plain check shows, and survives."""
        plain = self.failure.status in (Status.FAIL_ACCURACY, Status.FAIL_TO_RUN)
        if plain and program.settings.backend == "inductor":
            compiler = replace(_compiler(program.settings), bisecting=True)
            with trial_of(program, self.job.models[0]) as trial:
                say(bisection.locate(trial, compiler))

    def _run_script(self, say: Say) -> None:
        """With the answers to Inductor's probes of the C++ compiler, and nothing else of ours."""
        cache = os.environ["TORCHINDUCTOR_CACHE_DIR"]
        shutil.copytree(self.job.toolchain_cache, cache, dirs_exist_ok=True)
        env = {name: value for name, value in os.environ.items() if name != "TRITON_CACHE_MANAGER"}
        command = [sys.executable, SCRIPT]
        done = subprocess.run(command, cwd=self.job.triage, env=env, capture_output=True)
        say((done.returncode, done.stderr.decode(errors="replace")))

    def _heed_script(self, ended: Ended) -> None:
        code, output = ended.said or (1, "it did not end in time")
        raised = _EXCEPTION.findall(output)
        wanted = (
            self.failure.causes[0].exception if self.failure.status is Status.FAIL_TO_RUN else ""
        )
        if self.failure.status is Status.CRASHED:
            reproduced = code < 0
        else:
            reproduced = code == 1 and bool(re.search(rf"\b{wanted or 'AssertionError'}\b", output))
        outcome = shortened(raised[-1], 300) if code == 1 and raised else how_it_ended(code)
        self._note(reproduced=reproduced, outcome=outcome)

    def _kernel(self) -> str:
        """Inductor names a kernel after the ops that it holds."""
        path, culprit = Path(self.job.triage, CODE), self.findings.culprit
        kernels = list(_KERNEL.finditer(path.read_text())) if path.exists() else []
        words = set(culprit.op.split("_")) if culprit else set()
        named = [kernel for kernel in kernels if words <= set(kernel[1].split("_"))]
        return (named or kernels)[-1][0] if kernels else ""

    def _all(self, tasks: list[Task]) -> list[Ended]:
        ends = list(self.forks.run(tasks, time.monotonic() + self.job.timeout))
        return ends + [Ended(1, None, "")] * (len(tasks) - len(ends))

    def _note(self, **changes: Any) -> None:
        self.findings = replace(self.findings, **changes)
        self._write(FINDINGS, json.dumps(asdict(self.findings), indent=1))

    def _write(self, name: str, text: str) -> None:
        with draft_of(Path(self.job.triage, name)) as draft:
            draft.write_text(text)


def _plain(settings: Settings) -> Settings:
    """Without the settings that a program carries as switches of its own."""
    return replace(settings, freezing=False, cudagraphs=False, inductor_config={})


def _compiler(settings: Settings) -> compiling.Compiler:
    worker.configure(_plain(settings))
    return compiling.Compiler(compiling.find_backend(settings.backend))
