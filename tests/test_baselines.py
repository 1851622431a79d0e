"""Layered baselines, and accepting results into them."""

import json
import resource
import subprocess
import sys
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from compilegate import UsageError
from compilegate.catalog.plan import make_plan
from compilegate.catalog.project import load_project
from compilegate.gate.checks import Check
from compilegate.gate.scope import Scope, revise, winner
from compilegate.options.derived import scope_of
from compilegate.options.table import Options
from compilegate.store.accept import accept
from compilegate.store.baselines import read_baseline, rows_for
from compilegate.store.expectations import Names, gated
from compilegate_runner.records import Site, Status
from helpers import CPU, ROOT, record, save, verdict_of

SCOPES = [
    replace(CPU, device=device, backend=backend, mode=mode)
    for device in ("cpu", "cuda")
    for backend in ("eager", "aot_eager", "inductor")
    for mode in ("inference", "training")
]


@pytest.fixture
def run(tmp_path):
    return lambda *records, **fields: save(
        tmp_path / "run.csv", *records, **{"layers": [tmp_path], **fields}
    )


def baseline(folder):
    return read_baseline(folder / "default" / "suite.csv")


def rows(folder, pin_set="default"):
    return (folder / pin_set / "suite.csv").read_text().splitlines()[2:]


def test_one_new_graph_break_in_twelve_configs_is_one_line(tmp_path, run):
    accept([run(record("a"), scope=each) for each in SCOPES], [tmp_path])
    assert rows(tmp_path) == ["a,*,*,*,float32,plain,pass,0,100,0,0,"]
    broken = [run(record("a", graph_breaks=1), scope=each) for each in SCOPES]
    assert {verdict_of(each).word for each in broken} == {"red"}
    for each in broken:
        accept([each], [tmp_path])
    assert rows(tmp_path) == ["a,*,*,*,float32,plain,pass,1,100,0,0,"]


def test_accepting_never_drops_a_row_that_was_not_run(tmp_path, run):
    accept([run(record("a"), record("b"), record("c"))], [tmp_path])
    diff = accept([run(record("a", graph_breaks=4), record("b", "not_run"))], [tmp_path]).diff
    assert [each.split(",")[7] for each in rows(tmp_path)] == ["4", "0", "0"]
    assert "+a,cpu,eager,inference,float32,plain,pass,4" in diff


def test_a_new_failure_needs_the_flag_and_then_its_cause_must_match(repo):
    layers, csv = [repo.root / "baselines"], repo.root / "results" / "run.csv"
    save(
        csv, record("a", "eager_fail_to_run", "ImportError: no /usr/lib/x.so at 0x1f"), record("b")
    )
    refused = repo.cli("accept", "results")
    assert refused.code == 1 and "--accept-failures" in refused.out and not layers[0].exists()
    assert repo.cli("accept", "results", "--accept-failures").code == 0
    same = save(
        csv, record("a", "eager_fail_to_run", "ImportError: no /opt/x.so at 0x2e"), layers=layers
    )
    other = save(csv, record("a", "eager_fail_to_run", "KeyError: 'x'"), layers=layers)
    assert [each.findings[0].word for each in (same, other)] == ["XFAIL", "FAIL"]


def test_only_the_new_graph_break_is_shown(tmp_path, run):
    old = Site("print", "m.py:3", "print(x)")
    new = Site("item", "m.py:9", "x.item()")
    accept([run(replace(record("a", graph_breaks=1), breaks=(old,)))], [tmp_path])
    results = run(replace(record("a", graph_breaks=2), breaks=(replace(old, place="m.py:4"), new)))
    assert results.findings[0].details == (
        "graph_breaks went from 1 to 2",
        "new graph break at m.py:9: x.item() (item)",
    )


def test_another_torch_is_filed_apart_with_the_versions_that_ran(tmp_path, run):
    accept([run(record("a"))], [tmp_path])
    other = run(record("a", graph_breaks=5), pin_set="torch-2.11.0", versions={"torch": "2.11.0"})
    assert verdict_of(other).word == "green"
    accept([other], [tmp_path])
    assert [rows(tmp_path, each)[0].split(",")[7] for each in ("default", "torch-2.11.0")] == [
        "0",
        "5",
    ]
    measured = json.loads((tmp_path / "torch-2.11.0" / "suite.measured.json").read_text())[
        "measured"
    ]
    assert [(each["versions"], each["models"]) for each in measured] == [
        ({"torch": "2.11.0"}, ["a"])
    ]


def test_a_vendors_overlay_leaves_ours_alone(tmp_path, run):
    ours, theirs = tmp_path / "ours", tmp_path / "theirs"
    accept([run(record("a"), record("b"))], [ours])
    before = rows(ours)
    accept([run(record("a", graph_breaks=2), record("b"))], [ours, theirs])
    assert rows(ours) == before and [each[0] for each in rows(theirs)] == ["a"]
    assert (
        verdict_of(run(record("a", graph_breaks=2), record("b"), layers=[ours, theirs])).word
        == "green"
    )
    assert verdict_of(run(record("b", graph_breaks=2), layers=[ours, theirs])).word == "red"


def test_a_baseline_written_by_hand_gates_and_loses_nothing(repo):
    path = repo.write(
        "vendor/default/suite.csv",
        "Name;Accuracy;Graph breaks;Owner;Device;Backend;Mode;Dtype;Options;Calls captured;"
        "Fallbacks to eager;Recompiles\n# keep\nResNet;PASS;0;vision\n",
    )
    save(repo.root / "run.csv", record("resnet", graph_breaks=9))
    codes = [
        repo.cli("check", "-f", "run.csv", "--baselines", each).code for each in ("vendor", "vendr")
    ]
    assert codes == [1, 2]
    assert repo.cli("accept", "run.csv", "--baselines=vendor").code == 0
    _, comment, header, row = path.read_text().splitlines()
    assert (comment, header[-6:], row) == (
        "# keep",
        ",owner",
        "resnet,*,*,*,*,*,pass,9,100,0,0,,vision",
    )


def test_quarantined_or_unmeasured_models_are_not_accepted(tmp_path, run):
    row = "model = 'a'\nsuite = 'suite'\nreason = 'a race'\nexpires = 2999-01-01"
    (tmp_path / "quarantine.toml").write_text(f"[[quarantine]]\n{row}")
    accept([run(record("a", "fail_accuracy"), record("b"))], [tmp_path], allow_failures=True)
    assert [each[0] for each in rows(tmp_path)] == ["b"]
    with pytest.raises(UsageError, match="was measured"):
        accept([run(record("b", "unfinished"))], [tmp_path])


def test_hitting_the_recompile_limit_is_never_recorded_as_a_pass(tmp_path, run):
    given_up = run(record("a", recompile_limits_hit=1))
    assert not accept([given_up], [tmp_path], only="missing").diff
    assert "a is fell_back" in accept([given_up], [tmp_path]).refused[0]


@pytest.mark.parametrize(
    ("status", "hit", "word"),
    [("pass", 1, "XFAIL"), ("pass", 0, "IMPROVED"), ("fail_accuracy", 1, "FAIL")],
)
def test_an_accepted_recompile_limit_excuses_nothing_else(tmp_path, run, status, hit, word):
    accept([run(record("a", recompile_limits_hit=1))], [tmp_path], allow_failures=True)
    later = run(record("a", status, recompile_limits_hit=hit))
    (finding,) = verdict_of(gated(later, [tmp_path], Names())).findings
    assert (finding.word, finding.ungated) == (word, False)


def test_recording_widens_no_row_over_a_result_that_it_leaves_out(tmp_path, run):
    passing = [run(record("a"), scope=scope) for scope in SCOPES[:3]]
    given_up = run(record("a", recompile_limits_hit=1), scope=SCOPES[3])
    accept([*passing, given_up], [tmp_path], only="missing")
    assert not rows_for([baseline(tmp_path)], SCOPES[3])


@given(st.lists(st.tuples(st.sampled_from(["pass", "crashed"]), *[st.integers(0, 1)] * 2)))
def test_whatever_was_just_accepted_is_not_red(tmp_path_factory, history):
    folder = tmp_path_factory.mktemp("layer")
    for status, breaks, hit in history[:4]:
        model = record("a", status, graph_breaks=breaks, recompile_limits_hit=hit)
        results = save(folder / "run.csv", model, strict=True)
        accept([results], [folder], allow_failures=True)
        assert verdict_of(gated(results, [folder], Names())).word == "green"


def test_results_that_disagree_are_refused(tmp_path, run):
    with pytest.raises(UsageError, match="disagree"):
        accept([run(record("a")), run(record("a", graph_breaks=1))], [tmp_path])


def test_a_full_disk_during_an_accept_changes_nothing(repo):
    csv = repo.root / "results" / "run.csv"
    accept([save(csv, record("a"))], [repo.root / "baselines"])
    files = sorted((repo.root / "baselines" / "default").iterdir())
    before = [each.read_bytes() for each in files]
    save(csv, *(record(f"model_{each}") for each in range(200)))
    done = subprocess.run(
        [sys.executable, "-B", "-m", "compilegate", "accept", "results"],
        cwd=repo.root,
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096)),
    )
    assert done.returncode == 2 and "free space" in done.stderr and "Traceback" not in done.stderr
    assert [each.read_bytes() for each in sorted(files[0].parent.iterdir())] == before


outcomes = st.sampled_from(
    [*(Check(Status.PASS, {"breaks": count}) for count in (0, 1)), Check(Status.FAIL_TO_RUN)]
)


@given(
    st.lists(st.dictionaries(st.sampled_from(SCOPES), outcomes, min_size=1), min_size=1, max_size=5)
)
def test_every_scope_resolves_to_its_last_measurement(batches):
    rules, truth = [], {}
    for news in batches:
        rules = revise(rules, news, list({**truth, **news}))
        truth.update(news)
        assert {scope: winner(rules, scope).check for scope in truth} == truth
        assert all(rule.scope in truth for rule in rules if rule.check.status is not Status.PASS)


@pytest.mark.parametrize("suite", ["timm", "huggingface", "torchbench"])
@pytest.mark.parametrize("backend", ["eager", "aot_eager"])
def test_every_default_model_has_a_measured_cpu_baseline(suite, backend):
    baseline = read_baseline(ROOT / "benchmarks" / "baselines" / "default" / f"{suite}.csv")
    scope = Scope("cpu", backend, "inference", "float32", "plain")
    expected = rows_for([baseline], scope)
    for entry in load_project(ROOT).suite(suite).defaults():
        assert expected[entry.model.name, ""].status is Status.PASS
        assert scope in baseline.measured_scopes()[entry.model.name]


@pytest.mark.parametrize("suite", ["timm", "huggingface", "torchbench"])
@pytest.mark.parametrize("backend", ["eager", "inductor", "aot_inductor"])
def test_every_library_model_has_a_measured_gpu_baseline(suite, backend):
    baseline = read_baseline(ROOT / "benchmarks" / "baselines" / "torch-2.11.0" / f"{suite}.csv")
    project, name = load_project(ROOT), f"{backend.replace('eager', 'dynamo_eager')}_{suite}"
    config = project.configs[name]
    for shard in range(1, config.shards + 1):
        for planned in make_plan(project, config, shard, Options()).runs:
            scope = scope_of(planned.options, {})
            expected = rows_for([baseline], scope)
            for model in planned.models:
                if planned.suite.find(model).model.origin == "library":
                    assert (model, "") in expected
                    assert scope in baseline.measured_scopes()[model]


def test_a_fallback_that_nothing_holds_is_named_and_a_budget_holds_it(repo):
    lazy = record("lazy", fallbacks_to_eager=1)
    save(repo.root / "free.csv", lazy)
    done = repo.cli("check", "--actual=free.csv")
    assert done.code == 0 and "fallbacks_to_eager is 1, and no baseline" in done.out
    save(repo.root / "held.csv", lazy, budgets={"lazy": {"fallbacks_to_eager": 0}})
    assert repo.cli("check", "--actual=held.csv").code == 1
