"""The one meaning of "worse", and each place that uses it."""

from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from compilegate.comparing.comparison import regressions
from compilegate.gate.checks import Check
from compilegate.gate.worse import better, worse
from compilegate.reports.merge import merge
from compilegate.reports.text import as_terminal
from compilegate.store.accept import accept
from compilegate_runner.records import Cause, Site, Status
from helpers import record, save, timed, verdict_of


def wrong(*errors):
    causes = [
        Cause(
            f"step 1: out{n}: RMS error is {error}", "value", 1, f"out{n}", "RMS error", error, 1e-5
        )
        for n, error in enumerate(errors)
    ]
    return replace(record("a", "fail_accuracy"), causes=tuple(causes))


def named(tensor, role="", path=""):
    cause = Cause("wrong", "value", 1, tensor, "RMS error", 1.0, 1e-5, role=role, path=path)
    return replace(record("a", "fail_accuracy"), causes=(cause,))


def raised(kind, place="codecache.py:build"):
    cause = Cause(f"{kind}: no", "exception", exception=kind, place=place)
    return replace(record("a", "fail_to_run"), causes=(cause,))


def said(text):
    cause = Cause(f"RuntimeError: {text}", "exception", exception="RuntimeError")
    return replace(record("a", "fail_to_run"), causes=(cause,))


def on_fake_tensors(error=""):
    return said(f"RuntimeError when making fake tensor call{error and ': '}{error}")


def with_a_set(order):
    return said(f"placeholders={{{', '.join(f'arg{n}_1' for n in order)}}}, graph=graph():")


def failed_tests(numbers):
    names = tuple(f"test_{number}" for number in numbers)
    cause = Cause(f"{len(names)} failed", "tests", measure="tests", error=len(names), tests=names)
    return replace(record("a", "fail_to_run"), causes=(cause,))


CHANGES = [
    (wrong(4e-5), wrong(900), True),
    (wrong(4e-5), wrong(4.4e-5), False),
    (wrong(900), wrong(4e-5), False),
    (wrong(4e-5), wrong(4e-5, 4e-5), True),
    (raised("KeyError"), raised("CppCompileError"), True),
    (raised("KeyError"), raised("KeyError", "lowering.py:cat"), True),
    (raised("KeyError"), raised("KeyError"), False),
    (with_a_set([0, 1, 2]), with_a_set([2, 0, 1]), False),
    (with_a_set(range(40)), with_a_set(reversed(range(40))), False),
    (said("{a, b} are lost"), said("{b, a} are unused"), True),
    (said("{'r': 2, 'dim': 0} is wrong"), said("{'r': 2, 'axis': 0} is wrong"), True),
    (said("cannot load /tmp/tmpk3j_x9ab.so"), said("cannot load /tmp/tmp0qw8zz1c.so"), False),
    (on_fake_tensors("IndexError: no"), on_fake_tensors("IndexError: no"), False),
    (on_fake_tensors("IndexError: no"), on_fake_tensors("KeyError: no"), True),
    (on_fake_tensors(), on_fake_tensors("KeyError: no"), False),
    (on_fake_tensors(), said("no"), True),
    (failed_tests(range(5)), failed_tests(range(700)), True),
    (failed_tests(range(5)), failed_tests(range(1, 6)), True),
    (failed_tests(range(5)), failed_tests(range(3)), False),
    (wrong(1), record("a", "crashed", "killed by SIGSEGV"), True),
    (wrong(1), record("a"), False),
    (wrong(1), replace(wrong(1), counters=record("a", graph_breaks=1).counters), True),
    (named("output"), named("the output", "output", "0"), True),
    (named("output", "output", "0"), named("the first output", "output", "0"), False),
    (named("output", "output", "0"), named("output", "gradient", "0"), True),
    (named("output"), named("output", "output", "0"), False),
    (record("a"), record("a", graph_breaks=50), True),
    (record("a"), record("a", calls_captured=90), True),
    (record("a", graph_breaks=2), record("a"), False),
]


def in_a_report(folder, before, after, **fields):
    base, new = (
        {folder / name: save(folder / name / "run.csv", each, **fields)}
        for name, each in (("base", before), ("new", after))
    )
    return merge(new, base).word == "red"


def at_the_gate(folder, before, after):
    accept([save(folder / "run.csv", before)], [folder], allow_failures=True)
    return verdict_of(save(folder / "run.csv", after, layers=[folder])).word == "red"


def in_compare(_, before, after):
    return bool(regressions("a", {"": Check.of(before)}, {"": Check.of(after)}))


@pytest.mark.parametrize("is_red", [in_a_report, at_the_gate, in_compare])
@pytest.mark.parametrize(("before", "after", "red"), CHANGES)
def test_a_base_a_baseline_and_compare_agree(tmp_path, is_red, before, after, red):
    assert is_red(tmp_path, before, after) == red


@pytest.mark.parametrize("samples", [3, 30])
@pytest.mark.parametrize(("speedup", "red"), [(0.2, True), (1.84, False), (3, False)])
def test_a_speedup_is_set_against_the_bases(tmp_path, samples, speedup, red):
    before, after = timed("a", 1.85, samples), timed("a", speedup, samples)
    assert in_a_report(tmp_path, before, after, task="performance") == red


def test_an_accepted_graph_break_is_not_held_against_the_base(tmp_path):
    broken = record("a", graph_breaks=3)
    accept([save(tmp_path / "run.csv", broken)], [tmp_path])
    assert not in_a_report(tmp_path, record("a"), broken, layers=[tmp_path])


def test_a_known_failure_without_figures_is_held_by_the_base(tmp_path):
    (tmp_path / "default").mkdir()
    (tmp_path / "default" / "suite.csv").write_text("name,accuracy\na,fail_accuracy\n")
    assert in_a_report(tmp_path, wrong(4e-5), wrong(900), layers=[tmp_path])


@pytest.mark.parametrize(("error", "same"), [("RecursionError", True), ("KeyError", False)])
def test_a_kernels_error_is_the_same_whichever_process_has_built_it(error, same):
    def raising(text):
        cause = Cause(text, "exception", exception=text.partition(":")[0])
        return Check.of(replace(record("a", "fail_to_run"), causes=(cause,)))

    apart = raising("SubprocException: An exception occurred in a subprocess: RecursionError: deep")
    here = raising(f"{error}: deep")
    assert (not worse(apart, here), not worse(here, apart)) == (same, same)


def test_of_many_graph_breaks_ten_are_named(tmp_path):
    sites = tuple(Site("a print", f"net.py:{line}", "print(x)") for line in range(76))
    run = save(tmp_path / "run.csv", replace(record("a", graph_breaks=76), breaks=sites))
    said = as_terminal(verdict_of(run))
    assert said.count("graph break at") == 10 and "and 66 more" in said


counts = st.integers(0, 3)
outcomes = st.fixed_dictionaries(
    dict.fromkeys(["breaks", "fallbacks_to_eager", "recompiles"], counts)
).map(lambda counted: Check(Status.PASS, dict(sorted(counted.items()))))
records = st.sampled_from([each for change in CHANGES for each in change[:2]])


@given(outcomes | records.map(Check.of))
def test_nothing_is_worse_or_better_than_itself(outcome):
    assert worse(outcome, outcome) == better(outcome, outcome) == []


@given(outcomes, outcomes)
def test_what_is_worse_one_way_is_better_the_other(before, after):
    grew = any(
        now > was for was, now in zip(before.counts.values(), after.counts.values(), strict=True)
    )
    assert bool(worse(before, after)) == bool(better(after, before)) == grew


@given(outcomes, st.sampled_from([status for status in Status if status is not Status.PASS]))
def test_no_failure_is_as_good_as_a_pass(before, status):
    assert worse(before, replace(before, status=status))
