"""Upstream's flags that compilegate leaves out, each with its reason or its replacement."""

from __future__ import annotations

from types import MappingProxyType

_REASONS = {
    "--cosine": "a cosine ignores scale",
    "--skip-accuracy-check": "a mismatch is never a pass; quarantine the model instead",
    "--skip-fp64-check": "fp64 already runs only when it is needed",
    "--retain-output": "an output file holds one run only",
    "--disable-output": "the gate needs the results; --output-directory chooses their place",
    "--tolerance --xla-tolerance": "set `tolerance` for a model in its suite",
    "--baseline": "use `compilegate report --base`",
    "--diff-branch": "use `compilegate compare --code`",
    "--minify": "use `compilegate triage`",
    "--suppress-errors": "an error of the compiler's would pass as eager",
    "--randomize-input": "the second step always has other values, and --probes values tries more",
    "--use-eval-mode": "training runs in train mode, with dropout at zero",
    "--collect-outputs": "outputs and gradients are always compared",
    "--device-index": "set CUDA_VISIBLE_DEVICES",
    "--multiprocess --ddp --fsdp --optimize-ddp-mode --distributed-master-port": (
        "a model runs on one device; `nox -s inductor_distributed` checks DDP"
    ),
    "--specialize-int": "set `dynamo_config = { specialize_int = true }` for a model",
    "--propagate-real-tensors --unbacked-batch-only --compare-backed-unbacked": (
        "a factory can mark its own inputs and set torch's options; see also --dynamic-batch-only"
    ),
    "--enable-activation-checkpointing --quantization --part": (
        "build that variant of the model in a factory, and pass --only file.py:factory"
    ),
    "--disable-split-reductions": "pass -c split_reductions=False",
    "--disable-persistent-reductions": "pass -c triton.persistent_reductions=False",
    "--disable-divisible-by-16": "pass -c triton.divisible_by_16=False",
    "--inductor-settings --optimus": "pass Inductor's options with -c KEY=VALUE",
    "--caching-precompile --aot-precompile": "--warm-start-latency checks the compile cache",
    "--save-model-outputs-to --compare-model-outputs-with": (
        "each run compares with eager itself; `compilegate compare` sets two pin sets side by side"
    ),
    "--nvfuser --prims-nvfuser --nnc --speedup-dynamo-ts --speedup-fx2trt --speedup-fx2trt-fp16 "
    "--torchscript-jit-trace --export-nativert --xla --trace-on-xla": (
        "name another compiler with --backend, as a registered name or module:callable"
    ),
    "--nothing --overhead --coverage": "pass --backend eager; the results count the captured ops",
    "--print-graph-breaks --log-graph-breaks": "pass --explain",
    "--stats --generate-aot-autograd-stats --dump-raw-metrics --print-dataframe-summary "
    "--_print-latency-ms": "the JSON record beside the CSV has the counters and every sample",
    "--recompile-profiler --recompile_profiler": "each recompile is shown with its failed guard",
    "--print-fx --print-aten-ops --log-operator-inputs --log-conv-args --verbose -v": (
        "set TORCH_LOGS, whose output goes to each model's log"
    ),
    "--quiet -q": "a model's output already goes to its log",
    "--profile-details --export-perfdoctor --profile_dynamo_cache_lookup "
    "--profile-dynamo-cache-lookup --snapshot-memory --snapshot_memory": (
        "pass --export-profiler-trace; a timed run always records peak memory"
    ),
    "--find-batch-sizes --per_process_memory_fraction": (
        "batch sizes are data: set them in the suite, or with --batch-size-file"
    ),
}
REFUSED_FLAGS = MappingProxyType(
    {flag: reason for flags, reason in _REASONS.items() for flag in flags.split()}
)
