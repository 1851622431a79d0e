"""The keys of a suite, and of each of its models."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from ..options.table import Dtype, Mode, Options
from ..support.tables import Count, Number, Positive, Table, described


@dataclass(frozen=True)
class Skip:
    """Leaves a model out of the plan wherever all the given conditions hold."""

    reason: str = described("", "Why the model is left out. It is required.")
    mode: Literal[Mode, ""] = described("", "Only in this mode.")
    device: str = described("", "Only on this device.")
    backend: str = described("", "Only with this backend.")
    dtype: Literal[Dtype, ""] = described("", "Only in this dtype.")

    def applies(self, options: Options) -> bool:
        conditions = ("mode", "device", "backend", "dtype")
        return all(getattr(self, key) in ("", getattr(options, key)) for key in conditions)


@dataclass(frozen=True)
class ModelRow:
    factory: str | None = described(
        None, "`file.py:name` or `module:name` of a function that returns the model and its inputs."
    )
    torchvision: str | None = described(None, "The name of a torchvision model.")
    timm: str | None = described(None, "The name or folder of a timm model.")
    huggingface: str | None = described(None, "A class of transformers, a hub name or a folder.")
    torchtext: str | None = described(None, "The name of a torchtext model.")
    nn: str | None = described(None, "The name of a module that torch has test samples for.")
    op: str | None = described(None, "The name of an op that torch has test samples for.")
    fused: str | None = described(None, "The same, to be run among other ops.")
    checkout: str | None = described(None, "The name of a model in TorchBench's checkout.")
    batch_size: Positive | None = described(
        None, "The batch size of a library's or the checkout's model. A factory makes its own."
    )
    perf_batch_size: Positive | None = described(None, "The batch size in a timed run.")
    perf_training_batch_size: Positive | None = described(None, "The same, in training.")
    config: Table = described({}, "Arguments for the model's constructor or its config.")
    inputs: Literal["tokens", "labelled_tokens", "labelled_sequences", "tokens_and_images"] = (
        described("tokens", "What a transformers model is called with.")
    )
    tokens: Positive = described(128, "The sequence length of a text model.")
    perf_tokens: Positive | None = described(None, "The sequence length in a timed run.")
    weights: str = described("", "The hub name from which `--pretrained` takes its weights.")
    loss: str = described("", "`file.py:name` of a function from the output to the loss.")
    script: str = described("", "`file.py:name` of a function that uses the model.")
    probes: tuple[str, ...] | None = described(None, "Its probes, in place of the config's.")
    dynamic_dims: Mapping[str, Count] = described(
        {},
        "The dimension to mark in each input, as in `{ 0 = 1, mask = 1 }`. By default, the batch.",
    )
    fixed_batch: bool = described(False, "It has no batch dimension to mark or to grow.")
    needs_grad: bool = described(False, "It needs gradients even in inference.")
    training_variant: bool = described(False, "Use TorchBench's model for training in both modes.")
    dynamo_config: Table = described({}, "Options of `torch._dynamo.config` for this model.")
    dtype: Literal["", "float32", "float16", "bfloat16", "amp", "float64"] = described(
        "", "The dtype that it runs in, whatever the config says."
    )
    tolerance: Number | None = described(None, "The error allowed, relative to a tensor's size.")
    timeout: Number | None = described(None, "The seconds that it may take.")
    max_graph_breaks: Count | None = described(None, "It fails with more graph breaks.")
    own_breaks: bool = described(
        False, "For recorded calls: only the graph breaks in the watched packages count."
    )
    max_fallbacks: Count | None = described(None, "It fails with more frames left to eager.")
    max_recompiles: Count | None = described(None, "It fails with more recompiles.")
    requirements: tuple[str, ...] = described(
        (), "Packages for this model alone. If they cannot be installed, only it fails."
    )
    default: bool = described(True, "If false, it runs only when `--only` names it.")
    skip: tuple[Skip, ...] = described((), "The conditions under which it is not planned.")
    reason: str = described("", "Why this row has its exceptions.")


@dataclass(frozen=True)
class SuiteRow:
    version: Positive = described(1, "The version of this table's format.")
    models: Table = described({}, "Its models, by name. A plain text is a `factory`.")
    defaults: Table = described({}, "Keys that all its models share.")
    probes: tuple[str, ...] | None = described(
        None, "The probes of its models. In a suite of yours, `default` by default."
    )
    pins: tuple[str, ...] = described((), "The pins that it needs besides its models' own.")
    requirements: tuple[str, ...] = described((), "Other packages, resolved under the pins.")
    project: Any = described(False, "`true`, or a folder: install your package as editable.")
    report_name: str = described("", "Its name in the names of results files.")
