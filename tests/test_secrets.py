"""What models may see, and what may reach a log, a record or a baseline."""

import json
from dataclasses import replace
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from compilegate.catalog.plan import make_plan
from compilegate.catalog.project import load_project
from compilegate.options.flags import parse_flags
from compilegate.reports.triage import write_up
from compilegate.running.variables import worker_environ
from compilegate.support.console import harmless
from compilegate.support.secrets import is_secret, redact
from compilegate_runner.processes import logs
from compilegate_runner.triage.findings import Findings
from helpers import CPU, ROOT, record, save

PROJECT, AOT = load_project(ROOT), replace(CPU, backend="aot_eager")
TOKEN = "q7Zk3v9XbT2mW8rL5nYc1dH6sJ4fG0aPuE"
SHELL = {
    "PATH": "/bin",
    "TORCH_LOGS": "recompiles",
    "https_proxy": "http://proxy.invalid",
    "HTTP_PROXY": "http://me:hunter22@proxy.invalid",
    "SLACK_WEBHOOK_URL": TOKEN,
    "DATABASE": TOKEN,
    "TORCH_HUB_API_KEY": TOKEN,
    "HF_TOKEN": TOKEN,
    "PAD_TOKEN_ID": "0",
}


@pytest.mark.parametrize(
    ("flags", "more"),
    [
        ([], set()),
        (["--pretrained"], {"HF_TOKEN", "HTTP_PROXY"}),
        (["--pass-env=PAD_*", "--pass-env=DATABASE"], {"PAD_TOKEN_ID", "DATABASE"}),
    ],
)
def test_models_see_an_allowlist_and_the_hubs_token_only_to_download(flags, more):
    (planned,) = make_plan(PROJECT, PROJECT.bench("timm"), 1, parse_flags(flags)).runs
    seen = worker_environ(SimpleNamespace(environ=lambda: SHELL), planned)
    assert seen.keys() & SHELL.keys() == {"PATH", "TORCH_LOGS", "https_proxy", *more}


@pytest.mark.parametrize(
    ("flags", "is_set"),
    [("--accuracy", True), ("--performance", False), ("--performance --deterministic", True)],
)
def test_a_timed_model_gets_cublas_setting_only_if_it_must_be_deterministic(flags, is_set):
    (planned,) = make_plan(PROJECT, PROJECT.bench("timm"), 1, parse_flags(flags.split())).runs
    seen = worker_environ(SimpleNamespace(environ=dict), planned)
    assert ("CUBLAS_WORKSPACE_CONFIG" in seen) is is_set


@given(st.integers(16, len(TOKEN)), st.integers(16, len(TOKEN)))
def test_a_secret_that_was_cut_short_is_still_hidden(first, second):
    assert redact(f"a {TOKEN[:first]} b {TOKEN[:second]}", {"A_TOKEN": TOKEN}) == "a *** b ***"


def test_no_file_of_a_run_a_baseline_or_a_triage_has_a_secret(repo):
    repo.write(
        "leaky.py",
        """
        import os, torch

        SECRET = os.environ["DATABASE"]

        def raises():
            raise ValueError("x" * 365 + SECRET)

        def named():
            print("the log has \\0 and", SECRET, "and private words")
            return (lambda x: {SECRET: x.sin()}), (torch.randn(4),)
        """,
    )
    repo.env["DATABASE"] = TOKEN
    flags = [
        "custom",
        "-dcpu",
        "--backend=backends.py:scaled",
        "--pass-env=DATABASE",
        "--probes=none",
    ]
    both = ["--only=leaky.py:raises", "--only=leaky.py:named"]
    ran = repo.cli("bench", *flags, *both, "--accept-failures")
    triaged = repo.cli("triage", ".compilegate/results", "--time-limit=5")
    assert (ran.code, triaged.code) == (0, 1), ran.text + triaged.text
    files = [path for path in repo.root.rglob("*") if path.is_file() and path.suffix != ".pt"]
    assert any("trace" in path.parts for path in files)
    assert [path for path in files if TOKEN[:16].encode() in path.read_bytes()] == []
    assert TOKEN[:16] not in ran.text + triaged.text
    assert "your own backend" in triaged.out and "private words" not in triaged.out


@pytest.mark.parametrize("attach", [False, True])
def test_an_issues_text_has_the_log_and_the_inputs_only_if_asked(tmp_path, attach):
    for name, text in {"a.log": "private\0words", "inputs.pt": "", "reproduce.py": "pass"}.items():
        (tmp_path / name).write_text(text)
    failure = replace(record("a", "fail_accuracy", "wrong"), log="a.log")
    results = save(tmp_path / "r.csv", failure, settings={"backend": "eager"})
    text = write_up(tmp_path, results, {}, Findings(reproduced=True), "", attach=attach)
    issue = text.partition("### Describe the bug")[2]
    assert ("private\0words" in issue) == ("attached `inputs.pt`" in issue) == attach


def test_results_keep_no_secret_option_and_triage_asks_for_it_again(repo):
    options = parse_flags(["--backend-option=url=https://example.invalid/a?key=hunter2222"])
    save(repo.root / "results/run.csv", record("a", "fail_accuracy"), options=options)
    stored = json.loads((repo.root / "results/run.json").read_text())["options"]
    assert stored == {"backend_option": ["url=https://example.invalid/a?***"]}
    done = repo.cli("triage", "results")
    assert done.code == 2 and "Pass each --backend-option again" in done.text


@pytest.mark.parametrize("name", ["PGPASSWORD", "MYSQL_PWD", "NPM_AUTHTOKEN", "AZURE_CREDENTIALS"])
def test_a_secret_is_known_by_its_name(name):
    assert is_secret(name, "x") and redact("it is hunter2222", {name: "hunter2222"}) == "it is ***"


@pytest.mark.parametrize("name", ["PWD", "PATH", "TOKENIZERS_PARALLELISM", "MONKEY"])
def test_an_ordinary_variable_is_no_secret(name):
    assert not is_secret(name, "a long enough value")


@pytest.mark.parametrize("url", ["t/hunter2222/simple", "simple?key=hunter2222"])
def test_a_token_in_an_index_url_is_hidden(url):
    url = f"https://index.invalid/{url}"
    assert "hunter" not in redact(f"GET {url}/torch", {"PIP_INDEX_URL": url})


def test_a_secret_that_is_also_a_name_damages_nothing(repo):
    save(repo.root / "results/run.csv", record("a"), scope=AOT)
    secrets = {"CACHE_KEY": "aot_eager", "OTHER_TOKEN": "cpu_inductor_timm"}
    assert "+a,cpu,aot_eager," in repo.cli("accept", "results", **secrets).out
    assert "***" not in (repo.root / "baselines/default/suite.csv").read_text()
    assert "cpu_inductor_timm-1" in repo.cli("matrix", "pull", **secrets).out


@given(st.lists(st.sampled_from(["::", "##[", "\n", "\r", " ", "error", "\x85"])))
def test_no_text_starts_a_line_with_an_order_to_ci(parts):
    lines = harmless("".join(parts)).splitlines()
    assert not any(line.lstrip().startswith(("::", "##[")) for line in lines)


def test_a_log_is_capped_under_its_writer(tmp_path):
    with (log := tmp_path / "log").open("ab", buffering=0) as writer:
        writer.write(b"noise\n" * logs.KEPT_BYTES)
        logs.cap(log)
        writer.write(b"the end\n")
    assert log.stat().st_size < 1.1 * logs.KEPT_BYTES and log.read_text().endswith("e\nthe end\n")
