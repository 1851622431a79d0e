"""What the plugin asks of the runner. Imports only the standard library."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from .records import Status, Trait

SEED = 1337
OWN_DTYPES = "own"  # in place of a dtype: whatever the model and its inputs have
# In the order in which they run: first those that can use the example's graph as it is.
PROBES = (
    *("metadata", "steps", "values", "errors"),
    *("sizes", "layouts", "scalars", "overlap", "gradients", "weights"),
    *("dtypes", "dropout", "random", "layers"),
)
DEFAULT_PROBES = tuple(name for name in PROBES if name not in ("errors", "dtypes"))
EXPORTERS = ("export", "aot_inductor")  # the backends that do not go through torch.compile
SCRIPT = "script"  # beside an example, a script is reported as a probe is, with counts of its own
RECORDED = "recorded"  # the source, and the suite, of calls that a user's own code made
# The sources that have many samples. Their checks are reported as probes are, by these names.
SAMPLED = ("sample", "op", "fused")
TOGETHER, SAMPLE = "samples", "sample "
THE_OP = "the op"  # among the steps that name a program of the suite `fused`
MISSING_PACKAGE = "missing package"  # the kind of a cause for which no model is run
BOOT = Path(__file__).with_name("boot.py")


@dataclass(frozen=True)
class Model:
    """One row of a suite. docs/reference.md describes the keys."""

    name: str
    source: str
    target: str
    batch_size: int | None = None
    perf_batch_size: int | None = None
    perf_training_batch_size: int | None = None
    config: Mapping[str, Any] = field(default_factory=dict)
    inputs: str = "tokens"
    tokens: int = 128
    perf_tokens: int | None = None
    weights: str = ""
    loss: str = ""
    script: str = ""
    probes: tuple[str, ...] = ()
    thorough: tuple[str, ...] = ()  # the probes that were asked for by name, and so check more
    dynamic_dims: Mapping[str, int] = field(default_factory=dict)
    fixed_batch: bool = False
    needs_grad: bool = False
    training_variant: bool = False
    dynamo_config: Mapping[str, Any] = field(default_factory=dict)
    dtype: str = ""
    tolerance: float | None = None
    timeout: float | None = None
    seconds: float = 0.0
    gigabytes: float = 0.0
    inductor_seconds: float = 0.0
    extra_packages: str = ""
    forced_batch_size: int | None = None
    profiler_trace: str = ""  # the file to write one to, in a timed run
    probes_failures: bool = False  # its example may be known to fail, and the probes go on
    stops_early: bool = False  # at the first variant of a probe that fails
    samples: tuple[int, ...] = ()  # the only ones to check, by their numbers
    packages: tuple[str, ...] = ()  # the user's folders, at whose lines graph breaks are placed
    own_breaks: bool = False  # those in other code do not count

    def has_probes_after(self, example: Status) -> bool:
        return example is Status.PASS or (self.probes_failures and example.has(Trait.COUNTED))

    @property
    def origin(self) -> str:
        if self.source in ("factory", "class", "call", RECORDED):
            return "user"
        return "checkout" if self.source == "checkout" else "library"


@dataclass(frozen=True)
class Settings:
    """Everything about a run that can change a model's result."""

    task: str = "accuracy"
    device: str = "cpu"
    mode: str = "inference"
    dtype: str = "float32"
    keep_dtypes: bool = False
    amp_dtype: str = ""
    backend: str = "inductor"
    backend_options: Mapping[str, Any] = field(default_factory=dict)
    compile_mode: str = ""
    dynamic: str = ""
    freezing: bool = False
    cudagraphs: bool = True
    inductor_config: Mapping[str, Any] = field(default_factory=dict)
    isa: str = ""
    fullgraph: bool = False
    translation_validation: bool = False
    deterministic: bool = False
    batch_invariant: bool = False
    channels_last: bool = False
    compiled_autograd: bool = False
    counts_cost: bool = False
    pretrained: bool = False
    batch_size: int | None = None
    iterations: int = 2
    repeat: int = 30
    iterations_per_run: int = 1
    threads: int | None = None
    seed: int = 0  # of the programs of the suite `fused`
    # Only the assertion and recorded calls set these, from what holds where a model is called.
    grad_mode: str = ""  # no_grad or inference_mode
    as_called: bool = False  # TF32 stays as it is, and any backend is given the mode
    private: bool = False  # no value of a tensor is written into a script or a result

    def as_compiled(
        self,
        backend: str,
        mode: str | None = None,
        options: Mapping[str, Any] | None = None,
        dynamic: bool | None = None,
        fullgraph: bool = False,
    ) -> Settings:
        """With the arguments of a user's own ``torch.compile``."""
        options = options or {}
        replays = mode in ("reduce-overhead", "max-autotune") or options.get("triton.cudagraphs")
        return replace(
            self,
            backend=backend,
            backend_options=options,
            compile_mode=mode or "",
            dynamic={True: "all", False: "never", None: ""}[dynamic],
            cudagraphs=bool(replays),
            fullgraph=fullgraph,
            iterations=3 if replays else 2,
        )

    @property
    def training(self) -> bool:
        return self.mode == "training"

    @property
    def uses_inductor(self) -> bool:
        return self.backend in ("inductor", "aot_inductor")

    @property
    def has_own_kernels(self) -> bool:
        """And so its results may need other references than eager's."""
        return self.backend not in ("eager", "aot_eager")

    @property
    def records_cudagraphs(self) -> bool:
        on_cuda = self.device.partition(":")[0] == "cuda"
        return self.cudagraphs and self.backend == "inductor" and on_cuda

    @property
    def usual_steps(self) -> int:
        """A CUDA graph is warmed up by one step and recorded by the next. A third replays it."""
        return 3 if self.records_cudagraphs else 2

    @property
    def timed(self) -> bool:
        return self.task == "performance"


@dataclass(frozen=True)
class Job:
    """A list of models to run with one set of settings, and the means to run them."""

    settings: Settings
    models: tuple[Model, ...]
    scratch: str
    jobs: int | None = None
    timeout: float = 2000.0
    fork: bool = True
    checkout: str = ""
    import_paths: tuple[str, ...] = ()
    toolchain_cache: str = ""
    compile_cache: str = ""
    kernel_store: str = ""
    triage: str = ""  # the folder to write into, if a failure is to be located and shrunk
    triage_seconds: float = 0.0
    time_limit: float | None = None  # after which no model starts; they then go in their order

    def usual_seconds(self, model: Model) -> float:
        """Only for comparing models. A GPU does their arithmetic in no time to speak of."""
        compiling = model.inductor_seconds if self.settings.uses_inductor else 0.0
        if compiling and self.settings.device != "cpu":
            return compiling
        return compiling + model.seconds

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> Job:
        parts = {
            "settings": Settings(**data["settings"]),
            "models": tuple(Model(**row) for row in data["models"]),
            "import_paths": tuple(data["import_paths"]),
        }
        return cls(**{**data, **parts})


@dataclass(frozen=True)
class PytestJob:
    """One shard of a test file, or only the ``tests`` named in it. ``timeout`` is for each test."""

    file: str
    tests: Sequence[str]
    flags: Sequence[str]
    shard: int
    shards: int
    timeout: float
    journal: str

    def events(self) -> list[dict[str, Any]]:
        """What has been noted in the journal so far, by every process that worked on this job."""
        journal = Path(self.journal)
        lines = journal.read_text().splitlines() if journal.exists() else []
        return [json.loads(line) for line in lines]


def checkout_models(checkout: Path) -> dict[str, Path]:
    """The folder of each model in a TorchBench checkout."""
    return {
        init.parent.name: init.parent
        for group in ("canary_models", "models")
        for init in (checkout / "torchbenchmark" / group).glob("*/__init__.py")
    }
