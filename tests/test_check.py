"""The checkers, on upstream's files and ours."""

import datetime
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from compilegate import UsageError, check_csv
from compilegate.gate.worse import Target
from compilegate.support.sheets import as_csv
from compilegate.upstream.csv_files import read_checks
from compilegate_runner.records import Status
from helpers import CPU, ROOT, execute, record, save, timed, verdict_of

HEADER = "name,accuracy,graph_breaks,calls_captured,fallbacks_to_eager\n"
EXPECTED = HEADER + "\n\n\na,pass,2,100,0\n\n\n\norg/b.v1,fail_to_run,0,,\n"


@pytest.fixture
def files(tmp_path):
    def write(actual, expected=EXPECTED):
        for name, text in (("actual.csv", actual), ("expected.csv", expected)):
            (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return tmp_path / "actual.csv", tmp_path / "expected.csv"

    return write


def words(verdict):
    return [each.word for each in verdict.findings]


@pytest.mark.parametrize(
    ("rows", "wanted", "code"),
    [
        ("a,pass,2,100,0\norg/b.v1,fail_to_run,0,0,0", ["PASS", "XFAIL"], 0),
        ("a,pass,2,95,0\norg/b.v1,fail_to_run,0,0,0\nnew,pass,9,1,1", ["PASS", "XFAIL", "PASS"], 0),
        ("a,pass,1,100,0\norg/b.v1,pass,0,9,0", ["IMPROVED", "IMPROVED"], 0),
        ("a,pass,3,100,0\norg/b.v1,fail_to_run,0,0,0", ["FAIL", "XFAIL"], 1),
        ("a,pass,1,100,1\norg/b.v1,fail_to_run,0,0,0", ["FAIL", "XFAIL"], 1),
        ("a,pass,2,94,0\norg/b.v1,fail_to_run,0,0,0", ["FAIL", "XFAIL"], 1),
        ("a,pass_due_to_skip,2,100,0\norg/b.v1,timeout,0,0,0", ["FAIL", "FAIL"], 1),
        ("a,pass,2,100,0", ["PASS", "MISSING_ACCURACY"], 1),
        ("a,pass,2,100,0\norg/b.v1,fail_to_run,0,0,0\nnew,OOM,0,0,0", ["PASS", "XFAIL", "FAIL"], 1),
    ],
)
def test_verdict_words(files, rows, wanted, code):
    verdict = check_csv(*files(HEADER + rows))
    assert (words(verdict), verdict.exit_code) == (wanted, code)


def test_a_known_failure_is_not_counted_as_compared(files):
    assert check_csv(*files(EXPECTED)).compared == 1


def test_an_improvement_fails_only_in_strict_mode(files):
    paths = files(EXPECTED.replace("a,pass,2", "a,pass,1"))
    assert [check_csv(*paths, strict=each).exit_code for each in (False, True)] == [0, 1]


@pytest.mark.parametrize("name", ["yolov3", "mobilenet_v3_large", "XGLMForCausalLM"])
@pytest.mark.parametrize(
    "status", ["fail_accuracy", "pass_due_to_skip", "fail_batch_invariance_at_2"]
)
def test_no_model_is_flaky_by_name_and_only_pass_passes(tmp_path, name, status):
    (path := tmp_path / "rocm.csv").write_text(f"name,accuracy\n{name},{status}\n")
    assert check_csv(path).exit_code == 1


def test_a_pass_without_a_graph_fails(files):
    actual, _ = files("name,accuracy,unique_graphs\na,pass,0\n")
    assert (words(check_csv(actual)), check_csv(actual).exit_code) == (["EAGER_FAILED"], 1)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        (HEADER, "no rows"),
        ("name,speedup\na,1.5\n", "no header"),
        (HEADER + "a,pass,0,1,0\na,pass,0,1,0\n", "duplicate"),
        (HEADER + "a,pass,0,1,0\nA,pass,0,1,0\n", "duplicate"),
        (HEADER + "a,passed,0,1,0\n", "Did you mean 'pass'"),
        (HEADER + "a,,0,1,0\n", "unknown status"),
        (HEADER + "a,pass,-1,1,0\n", "whole number"),
        (HEADER + "a,pass,nan,1,0\n", "whole number"),
        (HEADER + "a,pass,0.5,1,0\n", "whole number"),
        (HEADER + 'a,pass,0,"1,234",0\n', "ambiguous"),
        (HEADER + "a,pass,0,1,0,7\n", "more cells"),
        ("name,accuracy,unique_graphs\na,pass", "cut short"),
        ("name,accuracy,unique_graphs,graph_breaks\na,pass,1", "cut short"),
        ('name,accuracy,note\na,pass,"see\nb,fail_accuracy,\n', "swallows rows"),
        ("name,accuracy,accuracy\na,pass,pass\n", "two columns"),
        (b"PK\x03\x04\0\0\x81", "not a text file"),
        pytest.param("x" * 16_000_001, "16 MB limit", id="huge"),
    ],
)
def test_unusable_input_names_its_cause(files, text, message):
    with pytest.raises(UsageError, match=message):
        check_csv(*files(text))


@pytest.mark.parametrize(
    "saved",
    [
        b"\xef\xbb\xbf" + EXPECTED.encode(),
        EXPECTED.replace("\n", "\r\n"),
        EXPECTED.encode("utf-16"),
        f"\ufeff{EXPECTED}".encode("utf-16-be"),
        EXPECTED.replace(",", ";"),
        "sep=;\n" + EXPECTED.replace(",", ";").replace("100", "100,0"),
        EXPECTED.replace(",", "\t"),
        EXPECTED.upper(),
        EXPECTED.replace(",", " , "),
        EXPECTED.replace("2,100", "2.0,100.0") + ",,,,\n",
        "Nightly results, March\n\n" + EXPECTED,
        "Note,Graph Breaks,Accuracy,Name\nfine,2,pass,a\n,0,fail_to_run,org/b.v1\n",
    ],
)
def test_a_file_as_people_save_it_gives_the_clean_files_result(files, saved):
    assert words(check_csv(*files(saved))) == ["PASS", "XFAIL"]
    assert words(check_csv(*files(EXPECTED.replace("a,pass,2", "a,pass,3"), saved))) == [
        "FAIL",
        "XFAIL",
    ]


names = st.text(st.characters(categories=["L", "N", "P", "S"]), min_size=1, max_size=12)


@given(st.dictionaries(names, st.sampled_from(Status), min_size=1, max_size=6))
def test_any_name_survives_the_csv_and_is_never_a_formula(tmp_path_factory, rows):
    path = tmp_path_factory.getbasetemp() / "names.csv"
    path.write_text(as_csv([["name", "accuracy"], *rows.items()]), encoding="utf-8")
    assert {name: each.status for (name, _), each in read_checks(path).items()} == rows
    assert not any(line.lstrip('"')[:1] in "=+-@" for line in path.read_text().splitlines())


@given(st.data())
def test_green_means_that_every_planned_model_passed(tmp_path_factory, data):
    planned = data.draw(st.sets(st.sampled_from("abcdef"), min_size=1))
    likely = st.sampled_from([Status.PASS] * 30 + list(Status))
    rows = data.draw(st.dictionaries(st.sampled_from("abcdef"), likely, min_size=1))
    path = tmp_path_factory.getbasetemp() / "green.csv"
    path.write_text(
        as_csv([["name", "accuracy", "graph_breaks"], *((*r, 0) for r in rows.items())])
    )
    perfect = planned <= rows.keys() and set(rows.values()) == {Status.PASS}
    assert (check_csv(path, planned=planned).word == "green") == perfect


@given(st.binary(max_size=80))
def test_any_bytes_give_a_verdict_or_a_clear_error(tmp_path_factory, junk):
    path = tmp_path_factory.getbasetemp() / "junk.csv"
    path.write_bytes(HEADER.encode() + junk)
    try:
        assert check_csv(path).exit_code == 1
    except UsageError as error:
        assert "junk.csv" in str(error)


def test_both_commands_give_the_three_exit_statuses(repo, files):
    actual, expected = files(HEADER + "a,pass,2,100,0\n")
    script = [sys.executable, ROOT / "benchmarks" / "check_csv.py", "-f"]
    assert execute([*script, actual], repo.root).code == 0
    assert execute([*script, expected], repo.root).code == 1
    assert execute([*script, "absent.csv"], repo.root).code == 2
    check = ["check", "--actual", actual, "--expected", expected]
    assert "MISSING_ACCURACY org/b.v1" in repo.cli(*check).out
    assert repo.cli(*check, "--only=a").code == 0
    assert repo.cli(*check, "--total-partitions=2", "--partition-id=0").code == 0
    assert repo.cli(*check, "--total-partitions=2", "--partition-id=1").code == 1
    assert repo.cli(*check, "--total-partitions=2", "--partition-id=2").code == 2


def test_a_shard_accounts_for_missing_models_but_the_whole_suite_does_not(tmp_path, files):
    _, expected = files("")
    save(shard := tmp_path / "shard.csv", record("a", graph_breaks=2), shards=2, whole_suite=True)
    save(whole := tmp_path / "whole.csv", record("a", graph_breaks=2), whole_suite=True)
    assert words(check_csv(shard, expected)) == ["PASS"]
    assert words(check_csv(whole, expected)) == ["PASS", "MISSING_ACCURACY"]


@pytest.mark.parametrize(
    ("old", "new"),
    [("cpu,b,", "cpu,old,"), ("fail_accuracy", "pass"), ("pass,100,1,0,0", "pass,100,1,0,7")],
)
def test_a_csv_that_disagrees_with_its_json_is_an_error(tmp_path, old, new):
    save(path := tmp_path / "run.csv", record("a"), record("b", "fail_accuracy"))
    path.write_text(path.read_text().replace(old, new))
    with pytest.raises(UsageError, match=r"disagrees with run\.json"):
        check_csv(path)


def test_partial_is_never_green_and_nothing_run_is_red(tmp_path):
    save(path := tmp_path / "run.csv", record("a"), record("b", "not_run"))
    assert (check_csv(path).word, check_csv(path).exit_code) == ("partial", 0)
    assert check_csv(path, strict=True).exit_code == 1
    save(path, record("b", "not_run"))
    assert check_csv(path).word == "red"


def test_results_of_a_later_format_are_refused(tmp_path):
    save(path := tmp_path / "run.csv", record("a"))
    sidecar = path.with_suffix(".json")
    sidecar.write_text(sidecar.read_text().replace('"version": 2', '"version": 3'))
    with pytest.raises(UsageError, match="Upgrade compilegate"):
        check_csv(path)
    sidecar.write_text("")
    with pytest.raises(UsageError, match="not valid JSON"):
        check_csv(path)


def test_a_missed_target_stays_missed(tmp_path):
    targets = {"a": {"compression_ratio": Target(9, 0.05)}}
    save(path := tmp_path / "run.csv", timed("a", 2.0), task="performance", targets=targets)
    assert check_csv(path).exit_code == 1


@pytest.mark.parametrize(
    ("status", "days", "scope", "word"),
    [
        ("fail_accuracy", 0, "", "FAIL_BUT_FLAKY"),
        ("fail_accuracy", -1, "", "FAIL"),
        ("fail_accuracy", 9, 'device = "cuda"', "FAIL"),
        ("crashed", 9, "", "FAIL"),
        ("fail_to_run", 9, "", "FAIL"),
        ("timeout", 9, "", "FAIL"),
    ],
)
def test_quarantine_has_a_scope_and_an_end_and_excuses_no_crash(
    tmp_path, status, days, scope, word
):
    expires = datetime.date.today() + datetime.timedelta(days)
    row = f'model = "a"\nsuite = "suite"\nreason = "a race"\nexpires = {expires}\n{scope}'
    (tmp_path / "quarantine.toml").write_text(f"[[quarantine]]\n{row}")
    results = save(tmp_path / "run.csv", record("a", status), layers=[tmp_path], scope=CPU)
    assert words(verdict_of(results)) == [word]
