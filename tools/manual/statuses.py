"""What each status means."""

from __future__ import annotations

from types import MappingProxyType

from compilegate_runner.records import Status

_UPSTREAMS = "Only upstream writes it. It is read, and counts as a failure."
MEANINGS = MappingProxyType(
    {
        Status.PASS: "The model was compiled, and its results agree with eager's.",
        Status.PASS_DUE_TO_SKIP: _UPSTREAMS,
        Status.FAIL_ACCURACY: "An output, a gradient or a changed tensor differs from eager's.",
        Status.FAIL_TO_RUN: "Compiling the model, or running the compiled code, raised.",
        Status.OOM: "The compiled model ran out of memory, even when it ran alone.",
        Status.EAGER_1ST_RUN_FAIL: "The model raised in eager, before anything was compiled.",
        Status.EAGER_1ST_RUN_OOM: "The model ran out of memory in eager.",
        Status.EAGER_2ND_RUN_FAIL: "The model raised when eager ran it again.",
        Status.EAGER_2ND_RUN_OOM: "The model ran out of memory when eager ran it again.",
        Status.EAGER_TWO_RUNS_DIFFER: "Two eager runs disagree, so there is no right answer.",
        Status.MODEL_FAIL_TO_LOAD: "The model says that it does not support this device or mode.",
        Status.EAGER_FAIL_TO_RUN: "Importing or building the model raised.",
        Status.TIMEOUT: "It took longer than its time limit. Its log shows where it was.",
        Status.NOT_BITWISE_EQUIVALENT: _UPSTREAMS,
        Status.FAIL_BATCH_INVARIANCE: "A sample's output changes with the size of its batch.",
        Status.INFRA_ERROR: "The machine or compilegate failed, which says nothing of the model.",
        Status.CRASHED: "Its process was killed or ended badly, even if it had a result by then.",
        Status.NO_GRAPH: "No graph was captured, so nothing compiled was compared.",
        Status.NO_SIGNAL: (
            "The comparison could not have failed. The outputs or gradients are all zero, NaN or "
            "rounding error, the outputs are just the inputs, or training reaches weights that "
            "the factory did not return."
        ),
        Status.NOT_RUN: "It needs a checkout that is not there. The verdict is then partial.",
        Status.UNFINISHED: "The run was interrupted first. Every planned model starts so.",
        Status.FAIL_METADATA: "An output's strides or `requires_grad` differ from eager's.",
        Status.FAIL_ALIASING: "An output shares memory where eager's does not, or the reverse.",
        Status.LOST_ERROR: "Eager raises on an input that the compiled model answers.",
        Status.FELL_BACK: "After some calls, dynamo gave up and ran the model in eager.",
        Status.NOT_APPLICABLE: "A probe had nothing to try on this model. That is not a pass.",
    }
)
