"""The judge: every rule runs, and an excuse removes only the reason that it matches."""

from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from compilegate import check_csv
from compilegate.gate.checks import Check, Speed
from compilegate.gate.judge import Expected, Kind, Rule, against_base, judge
from compilegate.gate.worse import Target
from compilegate.reports.merge import merge
from compilegate.reports.report import Cell, Report
from compilegate.running.pytest_file import _record
from compilegate.store.accept import accept
from compilegate_runner.protocol import SCRIPT
from compilegate_runner.records import Cause, Site, Status
from helpers import record, save, timed, verdict_of

NAME = ("a", "")
SLOW, TARGET = Speed(0.2, 0.1, 0.3, 1, 2, 1, 60, (0.2, 0.2)), Target(2.0, 0.05)


def wrong(tensor, error):
    return Cause(f"{tensor} is wrong", "value", 1, tensor, "RMS error", error, 1e-5)


causes = st.builds(wrong, st.sampled_from("xyz"), st.sampled_from([1.0, 900.0]))
counts = st.fixed_dictionaries({name: st.integers(0, 2) for name in ("breaks", "recompiles")})


@st.composite
def checks(draw):
    status = draw(st.sampled_from(["pass", "pass", "fail_accuracy", "fell_back", "crashed"]))
    found = draw(st.lists(causes, min_size=1, max_size=2, unique_by=lambda cause: cause.tensor))
    speed = draw(st.sampled_from([None, SLOW])) if status in ("pass", "fell_back") else None
    return Check(
        Status(status), draw(counts), () if status == "pass" else tuple(found), speed=speed
    )


def red(finding):
    return {(r.rule, r.subject, r.text) for r in finding.reasons if r.kind is Kind.FAILED}


@settings(max_examples=600)
@given(checks(), st.none() | checks(), st.none() | checks(), counts, st.booleans(), st.booleans())
def test_no_excuse_hides_a_reason_that_it_does_not_match(
    check, row, base, budgets, quarantined, strict
):
    held = Expected(budgets={"a": budgets}, targets={"a": {"speedup": TARGET}}, strict=strict)
    excuses = {
        "rows": {NAME: row.as_row()} if row else {},
        "quarantined": {"a": "flaky" * quarantined},
    }
    finding = judge(NAME, check, replace(held, **excuses))
    if base:
        finding = against_base(finding, check, base, judge(NAME, base, held))
    on_base = base if base and base.status is check.status else None

    def has(other, cause):
        alike = other.causes if other and other.status is check.status else ()
        return any(old.tensor == cause.tensor and cause.error <= 2 * old.error for old in alike)

    left = red(finding)
    for name, budget in budgets.items():
        shared = on_base and on_base.counts[name] > budget
        shared = shared and on_base.counts[name] >= check.counts[name]
        if check.counts[name] > budget and not shared:
            assert (Rule.BUDGET, name) in {reason[:2] for reason in left}
    if check.speed and not (on_base and on_base.speed):
        assert (Rule.TARGET, "speedup") in {reason[:2] for reason in left}
    for cause in check.causes:
        flaky = quarantined and check.status is Status.FAIL_ACCURACY
        if not (flaky or has(row, cause) or has(base, cause)):
            assert (Rule.STATUS, "status", str(cause)) in left
    assert Report([Cell(finding)]).exit_code == bool(left)


FAILING = Check(Status.FAIL_ACCURACY, {"breaks": 50}, (wrong("x", 1.0),))


@pytest.mark.parametrize("excuse", [{"rows": {NAME: FAILING}}, {"quarantined": {"a": "flaky"}}])
def test_a_known_or_quarantined_failure_hides_no_budget(excuse):
    assert judge(NAME, FAILING, Expected(**excuse)).word in ("XFAIL", "FAIL_BUT_FLAKY")
    finding = judge(NAME, FAILING, Expected(**excuse, budgets={"a": {"breaks": 0}}))
    assert (finding.word, finding.details[0]) == (
        "FAIL",
        "graph_breaks is 50, over its budget of 0",
    )


def test_quarantine_does_not_cover_a_probe_that_also_crashed():
    check = replace(FAILING, causes=(*FAILING.causes, Cause("killed", status="crashed")))
    assert judge(NAME, check, Expected(quarantined={"a": "flaky"})).word == "FAIL"


def test_a_stale_row_hides_no_target():
    expected = Expected({NAME: FAILING}, targets={"a": {"speedup": TARGET}})
    assert judge(NAME, Check(Status.PASS, speed=SLOW), expected).word == "REGRESSION"


@pytest.mark.parametrize("cell", ["", "x is wrong"])
def test_a_row_without_figures_excuses_no_error(tmp_path, cell):
    (tmp_path / "default").mkdir()
    (tmp_path / "default/suite.csv").write_text(f"name,accuracy,cause\na,fail_accuracy,{cell}\n")
    failure = replace(record("a", "fail_accuracy"), causes=(wrong("x", 900.0),))
    save(csv := tmp_path / "run.csv", failure)
    verdict = check_csv(csv, baselines=[tmp_path], strict=True)
    assert (verdict.word, verdict.exit_code) == ("inconclusive", 1)


@pytest.mark.parametrize("count", ["graph_breaks", "fallbacks_to_eager", "recompiles"])
def test_without_a_row_strict_mode_allows_no_count_and_a_laptop_says_so(tmp_path, count):
    laptop, ci = (
        save(tmp_path / "r.csv", record("a", **{count: 50}), strict=s) for s in (False, True)
    )
    assert verdict_of(laptop).exit_code == 0 and "would fail in CI" in verdict_of(laptop).headline
    assert verdict_of(ci).word == "red" and f"{count} is 50" in ci.findings[0].details[0]
    assert verdict_of(save(tmp_path / "r.csv", record("a"), strict=True)).word == "green"
    assert merge({tmp_path: ci}, {tmp_path: ci}).exit_code == 0, "a base holds it"


@pytest.mark.parametrize("status", ["no_signal", "fell_back"])
def test_a_blind_check_is_red_until_accepted_and_then_its_counts_still_hold(tmp_path, status):
    def run(breaks):
        blind = record("a", status, "it was blind", graph_breaks=breaks)
        return save(tmp_path / "r.csv", blind, layers=[tmp_path], strict=True)

    assert accept([run(1)], [tmp_path]).refused
    accept([run(1)], [tmp_path], allow_failures=True)
    assert [verdict_of(run(breaks)).word for breaks in (1, 2)] == ["green", "red"]


def test_budgets_and_rows_take_the_true_count_and_upstreams_files_take_upstreams(tmp_path):
    model, csv = record("a", graph_breaks=3, breaks=1), tmp_path / "run.csv"
    run = save(csv, model, budgets={"a": {"breaks": 1}}, strict=True)
    accept([run], [tmp_path])
    assert (
        verdict_of(run).word == "green"
        and ",pass,1,100," in (tmp_path / "default/suite.csv").read_text()
    )
    for breaks, word in ((3, "green"), (2, "red")):
        (theirs := tmp_path / "theirs.csv").write_text(
            f"name,accuracy,graph_breaks\na,pass,{breaks}"
        )
        assert check_csv(csv, theirs, strict=True).word == word


def test_a_script_has_its_own_row_counts_and_budget(tmp_path):
    def run(example, script, **fields):
        site = Site("print", "m.py:7", "print(x)")
        scripted = replace(record(SCRIPT, graph_breaks=script), breaks=(site,))
        model = record("a", graph_breaks=example).with_probe(scripted)
        return save(tmp_path / "r.csv", model, layers=[tmp_path], **fields)

    accept([run(0, 5)], [tmp_path])
    words = [[found.word for found in run(*breaks).findings] for breaks in ((0, 5), (4, 5), (0, 6))]
    assert words == [["PASS", "PASS"], ["FAIL", "PASS"], ["PASS", "FAIL"]]
    over = run(0, 5, budgets={"a": {"breaks": 4}})
    assert [found.word for found in over.findings] == ["PASS", "FAIL"]
    assert over.replay("a", SCRIPT).endswith("--probes none --only a")


def test_a_known_failing_test_does_not_hide_that_pytest_died(tmp_path):
    def run(passed, status):
        events = [
            {"collected": 100, "in_shard": 100},
            {"test": "t", "outcome": "failed", "cause": "no"},
        ]
        events += [{"test": f"t{n}", "outcome": "passed"} for n in range(passed)]
        model, _ = _record("file", [*events, {"status": status}], {}, "")
        return {tmp_path: save(tmp_path / "r.csv", model, task="tests")}

    assert merge(run(99, 1), run(99, 1)).word == "no new failures"
    assert [merge(run(0, status), run(99, 1)).word for status in (3, 1)] == ["red", "red"]


def test_results_without_counts_are_partial(tmp_path):
    (csv := tmp_path / "run.csv").write_text("name,accuracy\na,pass\n")
    assert [(v.word, v.exit_code) for v in (check_csv(csv), check_csv(csv, strict=True))] == [
        ("partial", 0),
        ("partial", 1),
    ]


@pytest.mark.parametrize(
    "departure", [{"adapted": "no cuda device"}, {"overrides": ("--backend eager",)}]
)
def test_a_strict_report_fails_on_what_is_partial_unless_the_plan_left_it_out(tmp_path, departure):
    run = save(csv := tmp_path / "run.csv", timed("a", 2.0), strict=True)
    report = merge({csv: replace(run, place=replace(run.place, **departure))})
    assert (report.word, report.exit_code) == ("partial", 1)
    report = merge({csv: run}, left_out=["inductor_timm: no runner"])
    assert (report.word, report.exit_code) == ("partial", 0)
