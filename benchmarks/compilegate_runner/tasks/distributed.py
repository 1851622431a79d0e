"""One rank, under torchrun, of compiled DDP training judged against eager DDP training."""

from __future__ import annotations

import copy
import json
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import torch
from torch import distributed, nn

from .. import compiling, devices, micro
from ..judging.eager import Call
from ..judging.judge import Judge
from ..judging.observation import Observation
from ..judging.trial import Trial
from ..models.subject import Inputs, Subject
from ..protocol import Model, Settings
from ..tensors import Change
from . import accuracy


class _DistributedTrial(Trial):
    def observe(
        self, call: Call | None = None, *, change: Change = torch.clone, **how: Any
    ) -> Observation:
        """Each run has a wrapper of its own, whose buckets have the dtype of that run."""
        module = copy.deepcopy(self.subject.module)._apply(lambda w: w.to(change(w).dtype))
        # Small buckets, so that dynamo splits the graph at them as it does for real models.
        wrapped = nn.parallel.DistributedDataParallel(module, bucket_cap_mb=1)
        trial = Trial(replace(self.subject, module=wrapped), self.model, self.settings)
        return trial.of(self.batches).observe(call, change=change, **how)


def run(settings: Settings, folder: Path) -> None:
    distributed.init_process_group("gloo" if settings.device == "cpu" else None)
    rank = distributed.get_rank()
    if settings.device != "cpu":
        devices.select(settings.device, rank)
    torch.set_num_threads(settings.threads or 1)
    compiling.configure(settings)
    devices.reseed()
    module, batch = micro.SmallTransformer(), torch.randn(4, 16, 128)
    # Each rank has its own data: if gradients were not averaged, they would differ from eager's.
    mine = batch.chunk(distributed.get_world_size())[rank].to(settings.device)
    subject = Subject(module.to(settings.device).train(), Inputs.of(mine), len(mine))
    trial = _DistributedTrial(subject, Model(f"ddp_rank_{rank}", "factory", ""), settings)
    judge = Judge(trial)
    judge.run_every_reference()
    compiled = compiling.Compiler(compiling.find_backend(settings.backend))(trial)
    record = accuracy.check(trial, judge, compiled)
    record = replace(record, batch_size=len(mine))
    (folder / f"{record.name}.json").write_text(json.dumps(asdict(record)))
    distributed.destroy_process_group()
