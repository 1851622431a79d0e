"""The one meaning of "worse": for rows, targets, a base, the other side and history alike."""

from __future__ import annotations

import re
from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

from compilegate_runner.records import FAKE_CALL, Cause, Site, Status, Trait

from ..support.sheets import printable
from .checks import COUNTS, Check, Speed

STATUS = "status"
SENTENCE = "sentence"  # the kind of a cause of which a file has only the text
MOST_GROWTH = 2  # of a known error, and of a time that too few samples measured
MOST_GROWTH_ON_NEW_VALUES = 30  # which a test that sets no seed gives in every run
_NOISE_SECONDS = 2
_IN_A_SUBPROCESS = "SubprocException: An exception occurred in a subprocess: "
_BY_CHANCE = re.compile(r"\{[^{}:]*,[^{}:]*(\}|$)|\btmp[a-z0-9_]{8}\b")


class Change(NamedTuple):
    """``subject`` is ``STATUS``, a count or a figure."""

    subject: str
    text: str


class Target(NamedTuple):
    value: float
    margin: float


def default_margin(figure: str) -> float:
    return 0.05 if figure in ("speedup", "compression_ratio") else 0.015


def worse(before: Check, after: Check) -> list[Change]:
    """Each way in which ``after`` is worse. Failing in another way, or by more, is one."""
    if after.status is not before.status:
        went = Change(STATUS, f"the status went from {before.status} to {after.status}")
        return [] if after.status is Status.PASS else [went]
    pairs = paired(before.causes, after.causes)
    growths = dict.fromkeys(growth(was, now) for was, now in pairs)
    return [
        *(Change(STATUS, text) for text in list(filter(None, growths))[:2]),
        *changed_counts(before, after, +1),
        *_worse_figures(before, after),
    ]


def better(before: Check, after: Check) -> list[Change]:
    if after.status is before.status:
        return list(changed_counts(before, after, -1))
    fixed = after.status is Status.PASS
    return [Change(STATUS, f"it was {before.status}, and passes")] if fixed else []


def changed_counts(before: Check, after: Check, direction: int) -> Iterator[Change]:
    """Those that got worse, or with a negative ``direction`` those that got better."""
    if after.status is not before.status or not after.status.has(Trait.COUNTED):
        return
    for name, count in COUNTS.items():
        was, now = before.count(name, after), after.count(name, before)
        if was is None or now is None:
            continue
        if count.least and direction > 0 and now < count.least * was:
            yield Change(name, f"{count.column} fell from {was} to {now}")
        elif not count.least and direction * (now - was) > 0:
            yield Change(name, f"{count.column} went from {was} to {now}")


def _worse_figures(before: Check, after: Check) -> Iterator[Change]:
    if before.speed and after.speed and slower(before.speed, after.speed):
        speedups = f"{before.speed.speedup:.3f} to {after.speed.speedup:.3f}"
        yield Change("speedup", f"the speedup fell from {speedups}")
    old = before.figures
    for figure, now in after.figures.items():
        was = old.get(figure)
        if figure != "speedup" and was and missed_by(figure, now, was) > default_margin(figure):
            yield Change(figure, f"{figure} went from {was:.6g} to {now:.6g}")


def slower(before: Speed, after: Speed) -> bool:
    sure = before.has_interval and after.has_interval
    return after.high < before.low * (1 - default_margin("speedup") if sure else 1 / MOST_GROWTH)


def missed_by(figure: str, value: float, wanted: float) -> float:
    """As a share, and below zero for a gain. A ratio is better higher, and a cost lower."""
    change = value / wanted - 1
    return -change if figure in ("speedup", "compression_ratio") else change


def beyond_noise(was: float, now: float) -> bool:
    """Wall time on a shared machine says something only once it has doubled."""
    return now > max(MOST_GROWTH * was, was + _NOISE_SECONDS)


def paired(known: Sequence[Cause], causes: Sequence[Cause]) -> list[tuple[Cause | None, Cause]]:
    """Each cause of which the ``known`` ones can tell, with the one that it is, if any."""
    if not (known and causes):
        return []
    # Older files have dynamo's heading without the op's error, and name a tensor only in words.
    by_heading = any(cause.text.endswith(FAKE_CALL) for cause in (*known, *causes))
    by_role = all(any(cause.role for cause in side) for side in (known, causes))

    def words(cause: Cause) -> str:
        return gist(cause.text.partition(FAKE_CALL)[0] if by_heading else cause.text)

    def identity(cause: Cause) -> Hashable:
        """What stays the same while a fault does."""
        tensor = (cause.role, cause.holder, cause.path) if by_role and cause.role else cause.tensor
        # Which inputs show a recorded subject's fault depends on the tests, and on their luck.
        where = () if cause.called_by else (cause.variant, cause.step)
        said = words(cause) if cause.error is None else ""
        return cause.kind, *where, tensor, cause.exception, cause.place, said

    if SENTENCE in (known[0].kind, causes[0].kind):  # which tells of the first cause alone
        return [(known[0] if words(known[0]) == words(causes[0]) else None, causes[0])]
    identities = {identity(cause): cause for cause in sorted(known, key=times_off)}
    return [(identities.get(identity(c)) or _raised_elsewhere(known, c), c) for c in causes]


def _raised_elsewhere(known: Sequence[Cause], cause: Cause) -> Cause | None:
    """Inductor builds kernels in other processes, which wrap an error, only on idle cores."""
    for was in known:
        texts = was.text, cause.text
        if sum(text.startswith(_IN_A_SUBPROCESS) for text in texts) == 1:
            errors = {gist(text.removeprefix(_IN_A_SUBPROCESS)) for text in texts}
            if len(errors) == 1 and was.variant == cause.variant:
                return was
    return None


def times_off(cause: Cause) -> float:
    return (cause.error or 0) / (cause.bound or 1)


def growth(was: Cause | None, now: Cause) -> str:
    """How a cause has gone beyond the known one, if it has."""
    if was is None:
        return f"it has a new cause: {now}"
    if was.tests and (tests := sorted(set(now.tests) - set(was.tests))):
        return f"{len(tests)} more tests fail: {', '.join(tests[:5])}"
    if was.error is None or now.error is None:
        return ""
    if now.called_by:
        grew = times_off(now) > MOST_GROWTH_ON_NEW_VALUES * times_off(was)
    elif was.measure != now.measure and was.bound and now.bound:  # of the whole, and of one element
        grew = times_off(now) > MOST_GROWTH * times_off(was)
    else:
        grew = now.error > (1 if was.measure == "tests" else MOST_GROWTH) * was.error
    return f"the error grew from {was.error:.3g} to {now.error:.3g}" if grew else ""


def signature(text: str) -> str:
    """A message without what varies between runs and machines: paths, addresses and figures."""
    text = re.sub(r": (RMS error|error at \[).*", "", printable(text))
    text = re.sub(r"(C\+\+ compile error|occurred in a subprocess:).*", r"\1", text)
    text = re.sub(r"(?<![\w.])/[\w./+-]+/", "", text)
    if text.startswith(("killed by", "exited with")):
        return text
    return re.sub(r"0x[0-9a-f]+|(?<![\w.\[])\d+(\.\d+)?(e[+-]?\d+)?", "N", text).strip()[:200]


def gist(text: str) -> str:
    """A signature is stored, and may still hold a set in any order, or a temporary file's name."""
    return _BY_CHANCE.sub("...", signature(text))


def site_signature(site: Site) -> str:
    """Line numbers move with every release of a library; the line's text rarely does."""
    return f"{signature(site.reason)} @ {site.code}"
