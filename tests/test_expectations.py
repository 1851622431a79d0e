"""What is expected of a run, as people write it: no slip or damage may turn red into green."""

import json
import os
import shutil
from dataclasses import replace
from unittest import mock

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from compilegate import UsageError, check_csv
from compilegate.catalog.plan import make_plan
from compilegate.catalog.project import load_project
from compilegate.catalog.selection import read_batch_sizes
from compilegate.options.derived import scope_of, spell
from compilegate.options.flags import parse_flags
from compilegate.options.table import OPTIONS, Options
from compilegate.reports import pages, text
from compilegate.reports.merge import merge
from compilegate.store.accept import accept
from compilegate.store.expectations import Names, gated
from compilegate.store.results import find_results, write_results
from helpers import CPU, ROOT, record, save, verdict_of

PROJECT = load_project(ROOT)
AOT = replace(CPU, backend="aot_eager")
HEADER = "name,device,backend,mode,dtype,options,accuracy,graph_breaks,calls_captured\n"
ROW = "mlp,cpu,aot_eager,inference,float32,plain,pass,0,100\n"


@pytest.fixture
def verdict(tmp_path):
    """Of a run that is worse than ROW in graph breaks and in captured calls."""

    def judged(table, name="default/suite.csv", strict=False, **counts):
        (tmp_path / "layer" / name).parent.mkdir(parents=True)
        (tmp_path / "layer" / name).write_text(table)
        worse = record("mlp", **(counts or {"graph_breaks": 1}))
        run = save(tmp_path / "run.csv", worse, scope=AOT, strict=strict)
        return verdict_of(gated(run, [tmp_path / "layer"], Names({"suite": ["mlp"]})))

    return judged


@pytest.mark.parametrize(
    ("old", "new"),
    [("float32", "fp32"), ("aot_eager", "aot-eager"), ("plain", "default"), ("mlp", "\uff2dLP")],
)
def test_a_row_is_read_as_it_was_meant(verdict, old, new):
    assert verdict(HEADER + ROW.replace(old, new)).word == "red"


@pytest.mark.parametrize("name", ["default/Suite.csv", "Default/SUITE.CSV"])
def test_a_baseline_is_found_in_any_letter_case(verdict, name):
    assert verdict(HEADER + ROW, name).word == "red"


@pytest.mark.parametrize(
    ("old", "new", "meant"),
    [
        ("calls_captured", "calls_capture", "calls_captured"),
        ("graph_breaks", "graphbreaks", "graph_breaks"),
        ("float32", "flaot32", "float32"),
        ("plain", "freezng", "freezing"),
        ("inference", "inferance", "inference"),
    ],
)
def test_a_word_that_cannot_be_read_is_an_error_with_the_nearest(verdict, old, new, meant):
    with pytest.raises(UsageError, match=f"Did you mean '{meant}'"):
        verdict((HEADER + ROW).replace(old, new))


QUARANTINE = "[[quarantine]]\nmodel = 'mlp'\nsuite = 'suite'\nreason = 'x'\nexpires = 2999-01-01"


@pytest.mark.parametrize("strict", [False, True])
@pytest.mark.parametrize(
    ("table", "name", "message"),
    [
        (HEADER + ROW.replace("mlp", "mpl"), "default/suite.csv", "Did you mean 'mlp'"),
        (HEADER + ROW.replace("aot_eager", "aot_egaer"), "default/suite.csv", "'aot_eager'?"),
        (HEADER + ROW.replace("cpu", "cdua"), "default/suite.csv", "Did you mean 'cuda'"),
        (HEADER + ROW, "default/suit.csv", "Did you mean 'suite'"),
        (HEADER + ROW, "suite.csv", "is never read"),
        (HEADER + ROW, "default/suite.csv.txt", "suite.csv.txt is never read"),
        (HEADER + ROW, "default/Suite.xlsx", "Suite.xlsx is never read"),
        (QUARANTINE, "quarantine.toml.txt", "is never read"),
        (QUARANTINE, "default/quarantine.toml", "is never read"),
        (HEADER + ROW, "defualt/suite.csv", "is never read"),
        (QUARANTINE.replace("'mlp'", "'gone'"), "quarantine.toml", "unknown model 'gone'"),
        (QUARANTINE.replace("'suite'", "'suit'"), "quarantine.toml", "unknown suite 'suit'"),
    ],
)
def test_what_can_match_nothing_is_reported_and_strict_fails(verdict, table, name, message, strict):
    found = verdict(table, name, strict, graph_breaks=0)
    assert message in " ".join(found.unmatched) and found.exit_code == strict
    assert "1 unmatched" in found.headline


def test_a_model_without_a_row_is_counted_as_ungated_and_can_be_made_to_fail(tmp_path):
    run = save(csv := tmp_path / "run.csv", record("a"))
    assert verdict_of(run).headline == "GREEN: 1 of 1 compared; 1 ungated"
    assert check_csv(csv, require_baseline=True).findings[0].word == "MISSING_EXPECTED"
    save(csv, record("a"), require_baseline=True)
    assert check_csv(csv).exit_code == 1


def test_require_baseline_is_a_key_of_the_project_and_of_a_config(repo):
    configs = "configs.cpu_inductor_timm = {}\nconfigs.inductor_timm.require_baseline = false"
    repo.write("pyproject.toml", f"[tool.compilegate]\nrequire_baseline = true\n{configs}")
    project = load_project(repo.root)
    plans = [make_plan(project, config, 1, Options()) for config in project.configs.values()]
    assert [plan.runs[0].options.require_baseline for plan in plans] == [True, False]


def test_a_regression_in_counts_is_not_labelled_a_pass(verdict):
    assert "  FAIL mlp: regressed" in text.as_terminal(verdict(HEADER + ROW))


@pytest.mark.parametrize(
    ("flags", "overrides"),
    [
        ("--backend eager", ("--backend eager",)),
        ("--total-partitions 26 --partition-id 0", ("--total-partitions 26",)),
        ("--iterations 1 --python p", ("--iterations 1", "--python p")),
        ("--inductor --device cpu --inference -j1 --output-directory x --accept --no-cache", ()),
    ],
)
def test_only_a_flag_that_changes_what_is_checked_is_an_override(flags, overrides):
    config = PROJECT.configs["cpu_inductor_timm"]
    assert make_plan(PROJECT, config, 1, parse_flags(flags.split())).overrides == overrides


def test_an_override_makes_a_report_partial_and_no_base(tmp_path):
    run = save(csv := tmp_path / "run.csv", record("a"))
    runs = {csv: replace(run, place=replace(run.place, overrides=("--backend eager",)))}
    report = merge(runs)
    assert (report.word, report.can_be_base) == ("partial", False)
    assert report.notes == ["cfg: overridden by --backend eager"]
    with pytest.raises(UsageError, match="cannot serve as a base: overridden by --backend eager"):
        merge({csv: run}, runs)


def test_a_pin_set_that_left_no_results_is_missing(tmp_path):
    run = save(csv := tmp_path / "run.csv", record("a"))
    run = replace(run, place=replace(run.place, pins="old", pin_sets=("old", "new")))
    assert merge({csv: run}).missing == ("cfg-1 with new",)


def scopes(config, *flags):
    runs = make_plan(PROJECT, PROJECT.configs[config], 1, parse_flags(flags)).runs
    return [scope_of(run.options, run.run.env) for run in runs]


@pytest.mark.parametrize(
    ("usual", "other"),
    [
        (scopes("cpu_inductor_freezing_timm")[0], scopes("cpu_inductor_freezing_avx2_timm")[0]),
        (scopes("inductor_timm")[0], scopes("inductor_timm", "--disable-cudagraphs")[0]),
    ],
)
def test_a_row_holds_only_in_its_own_scope(tmp_path, usual, other):
    def run(scope, status):
        return save(tmp_path / "r.csv", record("a", status), scope=scope, layers=[tmp_path])

    passing = [run(replace(other, backend=backend), "pass") for backend in ("eager", "export")]
    for accepted in ([run(usual, "crashed")], passing):
        accept(accepted, [tmp_path], allow_failures=True)
        assert [run(scope, "crashed").findings[0].word for scope in (usual, other)] == [
            "XFAIL",
            "FAIL",
        ]


def test_a_caveat_is_in_the_verdict_and_in_every_report(tmp_path):
    caveat = "cudagraphs had no effect"
    run = save(csv := tmp_path / "run.csv", replace(record("a"), caveats=(caveat,)))
    for write in (
        text.as_terminal,
        text.as_markdown,
        text.as_junit,
        text.as_document,
        pages.report_page,
    ):
        assert caveat in write(merge({csv: run}))


@given(
    st.lists(
        st.sampled_from(
            [flag for option in OPTIONS.values() for flag in (*option.constants, *option.flags)]
        ),
        max_size=3,
    )
)
def test_any_flags_can_be_spelled_back(flags):
    for values in ([], ["7"]):
        try:
            options = parse_flags([word for flag in flags for word in (flag, *values)])
        except UsageError:
            continue
        assert parse_flags(list(spell(options))) == options


def test_check_gives_one_verdict_from_anywhere(repo, tmp_path):
    repo.write("vendor/default/suite.csv", "name,accuracy,graph_breaks\na,pass,0\n")
    repo.write("sub/pyproject.toml", "")
    csv = repo.root / "run.csv"
    save(csv, record("a", graph_breaks=1), baselines="vendor", root=str(repo.root))
    root = repo.root
    for repo.root in (root, root / "sub", tmp_path):
        assert "went from 0 to 1" in repo.cli("check", "-f", csv).out
    shutil.rmtree(root / "vendor")
    assert repo.cli("check", "-f", csv).code == 2


def test_files_that_are_not_ours_are_passed_over_whatever_their_size(tmp_path):
    save(tmp_path / "run.csv", record("a"))
    (tmp_path / "notes.json").write_text(json.dumps(["compilegate-results"] * 9))
    with (tmp_path / "trace.json").open("wb") as file:
        file.truncate(4 * 10**9)
    assert len(find_results([tmp_path])) == 1
    (tmp_path / "trace.json").replace(tmp_path / "run.json")
    with pytest.raises(UsageError, match="64 MB limit"):
        find_results([tmp_path])


def test_a_studys_results_are_never_taken_in(tmp_path):
    run = save(csv := tmp_path / "run.csv", record("a", "fail_accuracy"))
    write_results(csv, replace(run, place=replace(run.place, study=True)))
    assert find_results([tmp_path], may_be_empty=True) == {}


def test_accept_writes_through_a_link(tmp_path):
    (tmp_path / "default").mkdir()
    (real := tmp_path / "real.txt").write_text("name,accuracy\n")
    (link := tmp_path / "default" / "suite.csv").symlink_to(real)
    accept([save(tmp_path / "run.csv", record("a"))], [tmp_path])
    assert link.is_symlink() and "\na,cpu," in real.read_text()


@pytest.mark.parametrize("first", ["resnet18,eight", "resnet18 8", "resnet18,0", "other,-4"])
def test_a_malformed_first_batch_size_is_an_error(tmp_path, first):
    (path := tmp_path / "sizes").write_text(f"{first}\nalexnet,4\n")
    with pytest.raises(UsageError, match="line 1"):
        read_batch_sizes(path, ["resnet18", "alexnet"])


def test_batch_sizes_may_have_a_header_and_a_row_for_no_model_is_reported(tmp_path):
    (path := tmp_path / "sizes").write_text("Model;Batch size\nAlexNet;4\nresnet81;2\n")
    sizes, (unmatched,) = read_batch_sizes(path, ["resnet18", "alexnet"])
    assert sizes["alexnet"] == 4 and "Did you mean 'resnet18'" in unmatched


@st.composite
def damaged(draw, data):
    """A file with a stretch dropped, repeated or overwritten, or with its end lost."""
    start = draw(st.integers(0, len(data) - 1))
    end = start + draw(st.integers(1, 30) | st.just(len(data)))
    junk = st.text('abz_-*,; \n"#{}', max_size=3).map(str.encode)
    return data[:start] + draw(junk | st.just(data[start:end] * 2)) + data[end:]


@settings(max_examples=400)
@given(st.data())
def test_no_damage_turns_red_into_green(tmp_path_factory, data):
    folder = tmp_path_factory.mktemp("damage")
    csv, layers = folder / "results" / "run.csv", [folder / "baselines"]
    accept([save(csv, record("mlp"), record("other"), scope=AOT)], layers)
    bad = data.draw(st.sampled_from([record("mlp", graph_breaks=50), record("mlp", "crashed")]))
    words = st.sampled_from(["aot_eager", "inference", "graph_breaks", "compilegate-results"])
    variables = data.draw(st.dictionaries(st.sampled_from(["CACHE_KEY", "A_TOKEN"]), words))
    with mock.patch.dict(os.environ, variables):
        save(csv, bad, record("other"), scope=AOT, layers=layers, strict=True)
        victim = data.draw(st.sampled_from(sorted(folder.rglob("*.*"))))
        victim.write_bytes(data.draw(damaged(victim.read_bytes())))
        for is_red in (
            lambda: check_csv(csv, baselines=layers, strict=True, require_baseline=True).exit_code,
            lambda: merge(find_results([csv.parent])).word == "red",
        ):
            try:
                assert is_red()
            except UsageError as error:
                assert str(error)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("aot_eager", "all", "no run has the backend 'all'"),
        ("aot_eager", "eager|inductor", "no run has the backend"),
        ("cpu", "Any", "no run has the device 'any'"),
        ("cpu", "cuda:0", "no run has the device"),
        ("inference,float32,plain", "training,float32,freezing", "no run in training"),
        ("plain", "batch_size", "Did you mean 'batch_size='"),
        ("graph_breaks", "splits", "unknown column 'splits', and lacks graph_breaks"),
        ("backend", "compiler", "unknown column 'compiler', and lacks backend"),
    ],
)
def test_a_row_or_a_column_that_could_hold_nothing_is_an_error(verdict, old, new, message):
    with pytest.raises(UsageError, match=message):
        verdict((HEADER + ROW).replace(old, new))


@pytest.mark.parametrize(
    "table", ["tool.compilegate", "tool.compilegate.configs.cpu_inductor_timm"]
)
def test_a_folder_of_baselines_that_does_not_exist_is_an_error(repo, table):
    repo.write("pyproject.toml", f"[{table}]\nbaselines = 'mistyped'")
    done = repo.nox("-s", "cpu_inductor_timm-1")
    assert done.code == 1 and "mistyped does not exist" in done.text
    with pytest.raises(UsageError, match="does not exist"):
        check_csv(repo.root / "run.csv", baselines=["mistyped"])


OTHER_SCOPES = [
    *("-c cpp_wrapper=True", "-c freezing=True", "-c max_autotune=True", "-c a.b=1", "-c a.b=2"),
    *("--batch-size 4", "--batch-size 8", "--nopython", "--amp --amp-dtype float16", "--amp"),
    *("--inductor-compile-mode reduce-overhead", "--backend-option a=1", "--deterministic"),
    *("--iterations 5", "--threads 1", "--warm-start-latency"),
]


def test_an_option_that_changes_what_is_compiled_has_rows_of_its_own(tmp_path):
    (plain,) = scopes("cpu_inductor_timm")
    others = [scopes("cpu_inductor_timm", *flags.split())[0] for flags in OTHER_SCOPES]
    assert len({plain, *others}) == len(OTHER_SCOPES) + 1
    (tmp_path / "default").mkdir()
    (tmp_path / "default/suite.csv").write_text(
        "name,accuracy,graph_breaks,dtype\na,pass,0,float32"
    )

    def run(scope):
        return save(tmp_path / "r.csv", record("a", graph_breaks=9), scope=scope, layers=[tmp_path])

    for scope in others:
        accept([run(scope)], [tmp_path])
        assert [verdict_of(run(its)).word for its in (plain, scope)] == ["red", "green"]
