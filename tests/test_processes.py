"""Crashes, hangs, interrupts and secrets, with real processes."""

import csv
import json
import os
import re
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest

from compilegate.running.folders import claimed
from compilegate_runner.processes import resources
from helpers import record, save


def alive(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True)
    return state.stdout.strip()[:1] not in ("", "Z")


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def none_left(repo):
    return not any(map(alive, (repo.root / "pids").read_text().split()))


def test_each_way_to_die_becomes_that_models_row(repo):
    models = [
        "hangs",
        "aborts",
        "exits_0",
        "aborts_after_its_result",
        "killed_once",
        "leaks",
        "mlp",
    ]
    secrets = {"HF_TOKEN": "a-secret-for-the-hub", "GITHUB_TOKEN": "a-secret-for-github"}
    done, records = repo.bench(
        models, "--backend=eager", "--timeout=8", "--jobs=2", "--pass-env=HF_TOKEN", **secrets
    )
    assert done.code == 1
    assert {
        name: (each["status"], each["cause"]) for name, each in records.items() if name != "leaks"
    } == {
        "hangs": ("timeout", "no result within 8 s"),
        "aborts": ("crashed", "killed by SIGABRT"),
        "exits_0": ("crashed", "exited with status 0 before it had a result"),
        "aborts_after_its_result": ("crashed", "killed by SIGABRT"),
        "killed_once": ("pass", ""),
        "mlp": ("pass", ""),
    }
    assert "in hangs" in (repo.root / records["hangs"]["log"]).read_text()
    assert records["exits_0"]["log"] == ""
    assert "alone" in records["killed_once"]["notes"][0]
    wait_for(lambda: none_left(repo), 5)

    rows = list(csv.DictReader((repo.root / "out.csv").open()))
    assert [each["name"] for each in rows] == models
    assert ",".join(rows[0]) == (
        "dev,name,batch_size,accuracy,calls_captured,unique_graphs,fallbacks_to_eager,graph_breaks,"
        "unique_graph_breaks,autograd_captures,autograd_compiles,cudagraph_skips,compilation_latency"
    )
    log = (repo.root / records["leaks"]["log"]).read_text()
    assert "using *** None" in log
    written = done.text + log + (repo.root / "out.json").read_text()
    assert "a-secret" not in written and "hunter22" not in written


def test_awkward_models_cost_nothing_but_their_own_row(repo):
    models = ["says_why_it_exits", "leaves_a_thread", "loud", "reads_its_variables", "in_bfloat16"]
    flags = ["--backend=eager", "--timeout=60", "--pass-env=PAD_TOKEN_ID"]
    done, records = repo.bench(models, *flags, PAD_TOKEN_ID="0", PGPASSWORD="hunter2222")
    assert records.pop("says_why_it_exits")["cause"].endswith(": the data set is not there")
    assert {each["status"] for each in records.values()} == {"pass"}, done.text
    assert re.search("models did not see .*PGPASSWORD.*; pass_env", done.text)


def test_a_second_session_waits_before_it_removes_anything(tmp_path):
    save(csv := tmp_path / "run.csv", record("a"))

    def claim():
        with claimed(tmp_path, "cfg-1"):
            pass

    with claimed(tmp_path, "other-1"):
        (second := threading.Thread(target=claim)).start()
        second.join(0.5)
        assert csv.exists()
    second.join()
    assert not csv.exists()


@pytest.mark.parametrize("signal_", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_an_interrupt_keeps_finished_rows_and_leaves_no_process(repo, signal_):
    only = ["--only=models.py:mlp", "--only=models.py:hangs"]
    command = [
        sys.executable,
        "-m",
        "compilegate",
        "bench",
        "custom",
        "--backend=eager",
        "--jobs=1",
        "--probes=none",
    ]
    # Started in the background, a shell would hand down SIGINT as ignored.
    process = subprocess.Popen(
        [*command, *only, "--output=out.csv"],
        cwd=repo.root,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.default_int_handler),
    )
    wait_for(
        lambda: (repo.root / "pids").exists() and ",pass," in (repo.root / "out.csv").read_text()
    )
    process.send_signal(signal_)
    assert process.wait(20) != 0
    wait_for(lambda: none_left(repo), 10)
    assert [each["status"] for each in repo.records("out.json").values()] == ["pass", "unfinished"]
    assert repo.cli("check", "--actual=out.csv").code == 1
    (repo.root / "out.json").unlink()
    assert repo.cli("check", "--actual=out.csv").code == 1


def test_results_do_not_depend_on_jobs_order_or_process_mode(repo):
    def essentials(models, *flags):
        _, records = repo.bench(models, "--backend=backends.py:scaled", *flags)
        keys = ("status", "cause", "counters", "oracle")
        return {name: [each[key] for key in keys] for name, each in records.items()}

    models = ["broken_graph", "indices"]
    forked = essentials(models, "--jobs=2")
    assert [each[0] for each in forked.values()] == ["fail_accuracy", "pass"]
    assert essentials(models[::-1], "--jobs=1") == forked
    assert essentials(models, "--fresh-process") == forked


@pytest.mark.parametrize(
    ("backend", "message"),
    [
        ("aot_egaer", "Did you mean 'aot_eager'?"),
        ("backends.py:raises", "this backend compiles nothing"),
    ],
)
def test_a_useless_backend_stops_the_run_before_any_model(repo, backend, message):
    repo.write("out.csv", "name,accuracy\nmlp,pass\n")
    done, records = repo.bench(["mlp", "aborts"], "--backend", backend)
    assert done.code == 2 and message in done.text
    assert {each["status"] for each in records.values()} == {"infra_error"}
    assert ",pass" not in (repo.root / "out.csv").read_text()


def test_switching_compilation_off_is_no_pass(repo):
    done, records = repo.bench(["mlp"], "--backend=eager", TORCHDYNAMO_DISABLE="1")
    assert done.code == 1 and records["mlp"]["status"] == "no_graph"
    results = json.loads((repo.root / "out.json").read_text())
    assert results["versions"]["torch"] in results["hardware"]["torch"]
    assert "verified" in results["pins"]["torch"]


@pytest.mark.parametrize(
    "files",
    [
        {
            "proc/self/cgroup": "0::/job/step\n",
            "sys/fs/cgroup/job/cpu.max": "50000 100000\n",
            "sys/fs/cgroup/job/step/cpu.max": "max 100000\n",
            "sys/fs/cgroup/job/memory.max": "1500000000\n",
            "sys/fs/cgroup/job/memory.stat": "anon 500000000\nfile 900000000\n",
        },
        {
            "proc/self/cgroup": "4:memory:/job\n2:cpu,cpuacct:/\n",
            "sys/fs/cgroup/cpu/cpu.cfs_quota_us": "100000\n",
            "sys/fs/cgroup/cpu/cpu.cfs_period_us": "100000\n",
            "sys/fs/cgroup/memory/job/memory.limit_in_bytes": "1000000000\n",
        },
    ],
)
def test_container_limits_count(tmp_path, files):
    for name, text in files.items():
        Path(tmp_path, name).parent.mkdir(parents=True, exist_ok=True)
        Path(tmp_path, name).write_text(text)
    assert resources.cores(tmp_path) == 1
    assert resources.free_gigabytes(tmp_path) == 1.0
    assert resources.cores(tmp_path / "no-container") == len(os.sched_getaffinity(0))


WAITS_FOR_A_HELPER = """
import atexit, os, pathlib, time

def net():
    import torch
    return (lambda x, gain: (x * gain).sin()), (torch.randn(4, 8), 2.0)

def backend(graph, inputs):
    def run(*args):
        x = next(arg for arg in args if getattr(arg, "ndim", 0))
        strided = pathlib.Path(__file__).with_name("strided")
        if not x.is_contiguous():
            with strided.open("a") as pids:
                print(os.getpid(), file=pids)
            {damage}
        cache = os.environ["TORCHINDUCTOR_CACHE_DIR"]
        while not ("helper" in cache or "/preflight/" in cache or strided.exists()):
            time.sleep(0.1)
        return graph(*args)
    return run
"""


@pytest.mark.parametrize(
    ("damage", "status", "processes"),
    [("", "pass", 1), ("atexit.register(os.abort)", "crashed", 2)],
)
def test_an_idle_core_takes_later_probes_and_hides_no_crash(repo, damage, status, processes):
    repo.write("net.py", WAITS_FOR_A_HELPER.format(damage=damage))
    flags = ["--backend=net.py:backend", "--probes=sizes,layouts,scalars", "--timeout=60"]
    repo.cli("bench", "custom", "--only=net.py:net", *flags, "--jobs=2", "--output=out.csv")
    (found,) = repo.records("out.json").values()
    assert [probe["name"] for probe in found["probes"]] == ["sizes", "layouts", "scalars"]
    pids = set((repo.root / "strided").read_text().split())
    assert (found["status"], len(pids)) == (status, processes) and not any(map(alive, pids))
