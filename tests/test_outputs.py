"""We replace only what we wrote, and whatever we write we can read again."""

import json
import resource
import subprocess
import sys
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from compilegate import UsageError, check_csv
from compilegate.running.folders import discard
from compilegate.running.recorder import Recorder
from compilegate.store.accept import accept
from compilegate.store.targets import read_targets
from compilegate.support.files import read_text
from compilegate.upstream.target_files import read_upstream_targets
from compilegate_runner.records import Site
from helpers import record, save


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    ("name", "text"), [("train.json", '{"lr": 0.1}'), ("train.csv", "name,accuracy\nrun1,0.93\n")]
)
def test_bench_refuses_to_replace_a_file_of_the_users(repo, name, text):
    repo.write(name, text)
    before = contents(repo.root)
    done = repo.cli("bench", "custom", "--only=models.py:mlp", "--output=train.csv")
    assert done.code == 2 and f"{name} is in the way" in done.text
    assert contents(repo.root) == before


def test_the_users_logs_outlive_a_run_and_its_removal(repo):
    for name in ("train_logs/a.log", "train_logs/epoch1.txt", "train_graph_breaks.csv"):
        repo.write(name, "mine")
    log, csv = repo.write("worker/output", "theirs"), repo.root / "train.csv"
    before = contents(repo.root)
    model = replace(record("a"), log=str(log), breaks=(Site("print", "m.py:1", "print(x)"),))
    recorder = Recorder(csv, replace(save(csv, record("a")), findings=None), str, verbose=False)
    recorder.add(model)
    recorder.write_breaks()
    assert (repo.root / recorder.results.models[0].log).read_text() == "theirs"
    assert contents(repo.root).items() > before.items()
    discard(csv)
    assert contents(repo.root) == before


def test_a_downloaded_record_cannot_have_other_files_removed(repo):
    repo.write("run_logs/../precious.txt", "mine")
    files = ("precious.txt", "run_logs/../precious.txt", str(repo.root / "precious.txt"))
    save(repo.root / "run.csv", record("a"), files=files)
    discard(repo.root / "run.csv")
    assert (repo.root / "precious.txt").exists()


texts = st.text(st.sampled_from("a,\"'#= \n\r\t\0\x1a\x85\u200b\udc80é"), max_size=8)


@given(texts, texts)
def test_accept_reads_back_any_name_and_message(tmp_path_factory, name, message):
    folder = tmp_path_factory.mktemp("odd")
    run = save(csv := folder / "run.csv", record(f"{name}x{name}", "fail_to_run", f"{message}!"))
    accept([run], [folder], allow_failures=True)
    verdict = check_csv(csv, baselines=[folder], strict=True)
    assert (verdict.word, verdict.findings[0].word) == ("green", "XFAIL")
    assert accept([run], [folder]).diff == ""


@given(st.text(st.characters(exclude_categories=["C"]), max_size=30))
def test_utf_8_is_never_taken_for_another_encoding(tmp_path_factory, text):
    path = tmp_path_factory.getbasetemp() / "utf8.txt"
    path.write_text(f"{text}\ntorch==2.1\n", "utf-8")
    assert read_text(path) == path.read_text("utf-8")


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-32", "utf-8-sig"])
def test_other_encodings_are_read(tmp_path, encoding):
    (path := tmp_path / "sheet.csv").write_bytes("name;note\r\nrésumé;5 €\r\n".encode(encoding))
    assert read_text(path) == "name;note\nrésumé;5 €\n"


@pytest.mark.parametrize(
    ("read", "text"),
    [
        (read_targets, "hardware;run;name;metric;target;margin\ncpu;r;a;cost;39.057;0,015"),
        (read_upstream_targets, "a;instruction_count;39.057;0,015"),
    ],
)
def test_a_point_is_ambiguous_between_semicolons(tmp_path, read, text):
    (path := tmp_path / "targets.csv").write_text(text)
    with pytest.raises(UsageError, match=r"'39\.057' is ambiguous"):
        read(path)


def capped(repo, *arguments):
    """Within 1 GB, and few enough seconds of processor time that nothing quadratic ends."""

    def limit():
        resource.setrlimit(resource.RLIMIT_AS, (10**9, 10**9))
        resource.setrlimit(resource.RLIMIT_CPU, (40, 40))

    command = [sys.executable, "-m", "compilegate", *arguments]
    done = subprocess.run(command, cwd=repo.root, capture_output=True, text=True, preexec_fn=limit)
    assert "Traceback" not in done.stderr
    return done


def test_ten_thousand_rows_that_match_nothing(repo):
    names = range(10_000)
    rows = "".join(f"old_model_{number},pass\n" for number in names)
    repo.write("baselines/default/suite.csv", f"name,accuracy\n{rows}")
    save(repo.root / "run.csv", *(record(f"new_model_{n}", "fail_accuracy") for n in names))
    assert "10000 failed" in capped(repo, "check", "--actual=run.csv").stdout


@pytest.mark.parametrize(
    "files",
    [
        {"run.csv": "name,accuracy\n" + "a,pass\n" * 2_000_000},
        {"run.csv": "name,accuracy\n" + "," * 15_000_000},
        {
            "run.csv": "",
            "run.json": json.dumps(["compilegate-results"])[:-1] + ",{}" * 21_000_000 + "]",
        },
    ],
    ids=["rows", "cells", "objects"],
)
def test_a_file_within_the_size_limit_gives_a_clear_error(repo, files):
    for name, text in files.items():
        (repo.root / name).write_text(text)
    assert capped(repo, "check", "--actual=run.csv").returncode == 2
