"""The one meaning of "worse": for baselines, a base's results, ``compare`` and ``bump`` alike."""

from __future__ import annotations

import re
from collections.abc import Hashable, Iterator, Sequence

from compilegate_runner.records import Cause, Record, Status

from .outcomes import Outcome
from .speed import Speed
from .targets import Target, default_margin, judge_exact
from .verdict import Kind

_LOWER_IS_BETTER = ("graph_breaks", "fallbacks_to_eager", "recompiles", "recompile_limits_hit")
_LEAST_CAPTURED = 0.95
_MOST_GROWTH = 2  # of a known error, and of a time that too few samples measured
_NOISE_SECONDS = 2


def worse(before: Outcome, after: Outcome) -> list[str]:
    """Each way in which ``after`` is worse. Failing in another way, or by more, is one."""
    if after.status is not Status.PASS:
        if after.status is not before.status:
            return [f"the status went from {before.status} to {after.status}"]
        return list(_new_causes(before.causes, after.causes))
    if before.status is not Status.PASS:
        return []
    reasons = list(_changed_counts(before, after, +1))
    now, was = after.calls_captured, before.calls_captured
    if now is not None and was is not None and now < _LEAST_CAPTURED * was:
        reasons.append(f"calls_captured fell from {was} to {now}")
    if before.speed and after.speed:
        reasons += _slower(before.speed, after.speed)
    if before.cost and after.cost and before.cost[0] == after.cost[0]:
        reasons += _beyond_margin(after.cost[0], before.cost[1], after.cost[1])
    return reasons


def better(before: Outcome, after: Outcome) -> list[str]:
    if after.status is not Status.PASS:
        return []
    if before.status is not Status.PASS:
        return [f"it passes, but the baseline says {before.status}"]
    return list(_changed_counts(before, after, -1))


def cold_seconds(record: Record) -> float | None:
    """How long compiling took, unless a cache or an earlier run had a hand in that."""
    helped = any(map(record.effects.get, ("kernels_kept", "graph_cache_hits")))
    return None if record.reused or helped else record.timings.get("compile") or None


def beyond_noise(was: float, now: float) -> bool:
    """Wall time on a shared machine says something only once it has doubled."""
    return now > max(_MOST_GROWTH * was, was + _NOISE_SECONDS)


def slower_to_compile(before: Record, after: Record) -> Iterator[str]:
    """To be shown, and never failed on."""
    was, now = before.timings.get("compile", 0.0), after.timings.get("compile", 0.0)
    if was and beyond_noise(was, now):
        unlike = cold_seconds(before) is None and cold_seconds(after) is not None
        yield f"compiling got slower: {was:.1f} s{' with a warm cache' * unlike}, then {now:.1f} s"


def _changed_counts(before: Outcome, after: Outcome, direction: int) -> Iterator[str]:
    for metric in _LOWER_IS_BETTER:
        was, now = getattr(before, metric), getattr(after, metric)
        if was is not None and now is not None and direction * (now - was) > 0:
            yield f"{metric} went from {was} to {now}"


def _slower(before: Speed, after: Speed) -> Iterator[str]:
    sure = before.has_interval and after.has_interval
    if after.high < before.low * (1 - default_margin("speedup") if sure else 1 / _MOST_GROWTH):
        yield f"the speedup fell from {before.speedup:.3f} to {after.speedup:.3f}"
    yield from _beyond_margin("compression_ratio", before.compression, after.compression)


def _beyond_margin(metric: str, was: float, now: float) -> Iterator[str]:
    if was and judge_exact(metric, now, Target(was, default_margin(metric)))[0] is Kind.FAILED:
        yield f"{metric} went from {was:.6g} to {now:.6g}"


def _new_causes(before: Sequence[Cause], after: Sequence[Cause]) -> Iterator[str]:
    if not (before and after):  # upstream's files, and rows written by hand, may name no cause
        return
    if "sentence" in (before[0].kind, after[0].kind):  # which tells of the first cause alone
        same = signature(before[0].text) == signature(after[0].text)
        pairs = [(before[0] if same else None, after[0])]
    else:
        known = {identity(cause): cause for cause in before}
        pairs = [(known.get(identity(cause)), cause) for cause in after]
    if new := [now for was, now in pairs if was is None]:
        yield (
            f"it had another cause: {before[0]}"
            if len(new) == len(pairs)
            else f"{len(new)} causes are new, such as {new[0]}"
        )
    for was, now in pairs:
        if was and was.tests and (tests := sorted(set(now.tests) - set(was.tests))):
            yield f"{len(tests)} more tests fail: {', '.join(tests[:5])}"
        elif was and _grew(was, now):
            yield f"the error grew from {was.error:.3g} to {now.error:.3g}: {now}"
            return


def _grew(was: Cause, now: Cause) -> bool:
    if was.error is None or now.error is None:
        return False
    if was.measure != now.measure and was.bound and now.bound:  # of the whole, and of one element
        return now.error / now.bound > _MOST_GROWTH * was.error / was.bound
    counts_tests = was.measure == "tests"
    return now.error > (1 if counts_tests else _MOST_GROWTH) * was.error


def identity(cause: Cause) -> Hashable:
    """What stays the same while a fault does."""
    worded = cause.error is None or cause.kind == "sentence"
    words = signature(cause.text) if worded else ""
    return cause.kind, cause.variant, cause.step, cause.tensor, cause.exception, cause.place, words


def signature(text: str) -> str:
    """A message without what varies between runs and machines: paths, addresses and figures."""
    text = re.sub(r": (RMS error|error at \[).*", "", text)
    text = re.sub(r"(?<![\w.])/[\w./+-]+/", "", text)
    if text.startswith(("killed by", "exited with")):
        return text
    return re.sub(r"0x[0-9a-f]+|(?<![\w.\[])\d+(\.\d+)?(e[+-]?\d+)?", "N", text).strip()[:200]
