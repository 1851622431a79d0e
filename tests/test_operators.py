"""The suites of samples, what results say of ops, and triage for a backend's or a pass's author."""

import shutil
import subprocess
from dataclasses import replace

import pytest

from compilegate.gate.checks import Check
from compilegate.gate.judge import Expected, Kind, judge
from compilegate.reports.report import Report
from compilegate.reports.text import as_terminal
from compilegate.store.baselines import read_baseline
from compilegate.store.results import read_results
from compilegate_runner.processes.notes import FOLLOWED_BY, explained
from compilegate_runner.records import Cause, Record, Status
from helpers import FIXTURES, Repo

BACKEND = "--backend=vendor.py:backend"


def vendors_repo(root):
    repo = Repo(root)
    shutil.copy(FIXTURES / "vendor.py", root)
    return repo


def failures(record):
    return {probe["name"]: probe for probe in record["probes"] if probe["causes"]}


@pytest.fixture(scope="module")
def ops(tmp_path_factory):
    repo = vendors_repo(tmp_path_factory.mktemp("ops"))
    names = r"^(nn.functional.(leaky_relu|dropout)|tril|neg|bitwise_and)$"
    done = repo.cli("bench", "ops", BACKEND, "--training", "-k", names, "--output=results/ops.csv")
    return repo, done, repo.records("results/ops.json")


@pytest.mark.xdist_group("ops")
class TestAVendorsBackend:
    def test_a_backward_that_ignores_an_argument_fails_the_samples_that_have_it(self, ops):
        record = ops[2]["nn.functional.leaky_relu"]
        together = next(probe for probe in record["probes"] if probe["name"] == "samples")
        assert 0 < len(failures(record)) < together["measurements"]["tried"]
        assert "samples" not in failures(record) and "gradient of input 0" in record["cause"]
        assert "--only 'nn.functional.leaky_relu#" in ops[1].out

    def test_a_crash_in_one_sample_loses_no_other(self, ops):
        statuses = [probe["status"] for probe in ops[2]["tril"]["probes"]]
        assert {"crashed", "fail_accuracy", "pass"} == set(statuses)
        assert "samples" not in failures(ops[2]["tril"])

    def test_right_ops_pass_and_one_without_a_gradient_is_no_pass(self, ops):
        statuses = [ops[2][name]["status"] for name in ("neg", "nn.functional.dropout")]
        assert statuses == ["pass", "pass"] and ops[2]["bitwise_and"]["status"] == "not_applicable"
        assert "4 of 5 compared, 2 failed, 1 not applicable" in ops[1].out

    def test_one_that_does_not_apply_gets_a_row_so_that_nothing_seems_missing(self, ops, tmp_path):
        accepted = ops[0].cli("accept", "results", "--accept-failures", "--baselines", tmp_path)
        assert accepted.code == 0
        (table,) = tmp_path.glob("*/ops.csv")
        rows = read_baseline(table).rows
        ((_, row),) = rows["bitwise_and", ""]
        assert row == Check(Status.NOT_APPLICABLE)
        expected = Expected({("op", ""): row}, strict=True)
        kinds = {
            status: judge(("op", ""), Check(status), expected).kind
            for status in (Status.NOT_APPLICABLE, Status.PASS, Status.FAIL_TO_RUN)
        }
        assert list(kinds.values()) == [Kind.NOT_APPLICABLE, Kind.STALE, Kind.FAILED]

    def test_a_run_in_which_nothing_applies_is_red(self, ops):
        csv = ops[0].root / "results/ops.csv"
        run = read_results(csv.with_suffix(".json"))
        findings = tuple(finding for finding in run.findings if finding.name == "bitwise_and")
        assert Report.of({csv: replace(run, findings=findings)}).word == "red"

    def test_the_report_says_which_ops_were_reached_and_handed_back(self, ops, browser):
        repo = ops[0]
        out = repo.cli("report", "results", "--operators", "--html=page.html").out
        rows = {words[0]: words[2:] for words in map(str.split, out.splitlines()) if words}
        assert rows["aten.leaky_relu_backward"] == ["float32", "1", "1"]
        assert rows["aten.neg"] == ["float32", "1", "0"]
        assert "aten.convolution," in out.partition("Nothing reached")[2]
        browser.get((repo.root / "page.html").as_uri())
        browser.find_element("css selector", "[data-filters=operators]").send_keys("aten.neg")
        shown = browser.find_elements("css selector", "#operators tbody tr:not([hidden])")
        assert [row.text.split()[0] for row in shown] == ["aten.neg"]

    def test_triage_blames_the_backend_and_the_page_shows_what_it_found(self, ops):
        repo = ops[0]
        done = repo.cli("triage", "results", "--only=nn.functional.leaky_relu", "--time-limit=5")
        assert "the backward of `leaky_relu`" in done.out, done.text
        assert "your own backend" in done.out and "Describe the bug" not in done.out
        repo.cli("report", "results", "--html=page.html")
        page = (repo.root / "page.html").read_text()
        assert "The first wrong op is <code>LeakyReluBackward0" in page
        assert 'class="reproducer">import torch' in page


def test_arguments_that_torchs_samples_never_set_and_views_of_inputs_are_checked(tmp_path):
    repo = vendors_repo(tmp_path)
    repo.cli("bench", "ops", BACKEND, "--training", "-k", "^(prod|topk|select)$", "--output=o.csv")
    causes = {name: record["cause"] for name, record in repo.records("o.json").items()}
    assert "float64" in causes["prod"] and "output" in causes["topk"], causes
    assert "gradient of input 0" in causes["select"]


def test_programs_keep_their_names_and_a_fault_of_their_company_is_told_once(tmp_path):
    repo = vendors_repo(tmp_path)
    done = repo.cli("bench", "fused", BACKEND, "-k", "^(cos|exp)$", "--output=out.csv")
    found = {
        f"{name}, {probe}": failure["causes"][0]["variant"]
        for name, record in repo.records("out.json").items()
        for probe, failure in failures(record).items()
    }
    assert found == dict.fromkeys(["cos, sample 3", "exp, sample 0", "exp, sample 1"], "cumsum")
    assert done.out.count("FAIL") == 1 and "and the same for exp (2 checks)" in done.out, done.text
    run = read_results(repo.root / "out.json")
    run = replace(run, findings=tuple(each for each in run.findings if each.name == "exp"))
    assert "the same for exp (1 more check)" in as_terminal(Report.of({repo.root / "out.csv": run}))


def test_a_dynamic_program_needs_no_batch(repo):
    done = repo.cli("bench", "fused", "--backend=eager", "--only=einsum#1", "--only=arange#3")
    assert done.code == 0 and "2 of 2 compared" in done.out, done.text


def test_a_time_limit_leaves_the_rest_not_run(repo):
    done = repo.cli("bench", "fused", "--backend=eager", "--seed=7", "--time-limit=1", "-j1")
    assert done.code == 0 and "the time limit came first" in done.out, done.text
    assert "PARTIAL" in done.out


def test_every_sample_of_a_module_is_checked(tmp_path):
    repo = vendors_repo(tmp_path)
    repo.cli("bench", "nn", BACKEND, "--training", "--only=LeakyReLU", "--output=out.csv")
    record = repo.records("out.json")["LeakyReLU"]
    assert record["status"] == "fail_accuracy" and record["cause"].startswith("probe sample ")


def test_a_sample_that_breaks_the_graph_does_not_hide_the_others(repo):
    repo.cli("bench", "nn", "--backend=eager", "--only=LinearCrossEntropyLoss", "--output=out.csv")
    probes = repo.records("out.json")["LinearCrossEntropyLoss"]["probes"]
    assert {"pass", "not_applicable"} == {p["status"] for p in probes if p["name"] != "samples"}


def test_a_missing_package_is_one_error(repo):
    python = repo.cli("env", "custom").out.splitlines()[-1]
    assert subprocess.run([python, "-c", "import expecttest"], capture_output=True).returncode
    done = repo.cli("bench", "ops", "--backend=eager", f"--python={python}")
    assert done.code == 2 and done.text.count("needs the package expecttest") == 1, done.text


def test_a_pass_is_given_as_a_file_and_blamed_at_the_line_that_built_a_stock_layer(tmp_path):
    repo = vendors_repo(tmp_path)
    source = "import torch\ndef net():\n    return torch.nn.Tanh(), (torch.randn(2),)\n"
    repo.write("net.py", source)
    setting = "post_grad_custom_post_pass=vendor.py:wrong_pass"
    flags = ["--only=net.py:net", "--probes=none", "-c", setting, "--time-limit=1"]
    done = repo.cli("triage", "custom", *flags)
    assert "at `net.py:3`" in done.out and "fails in a fresh process" in done.out, done.text
    assert "your own pass" in done.out and "Describe the bug" not in done.out


@pytest.mark.parametrize(("error", "status"), [(6.0, Status.PASS), (600.0, Status.FAIL_ACCURACY)])
def test_a_sample_that_passes_alone_stays_red_in_company_unless_it_barely_missed(error, status):
    cause = Cause("off", "value", error=error, bound=1.0, role="gradient", variant="sample 1")
    followed = {FOLLOWED_BY: ["sample 1"]}
    together = Record("samples", Status.FAIL_ACCURACY, (cause,), measurements=followed)
    record = Record("op", Status.PASS).with_probe(together)
    assert explained(record.with_probe(Record("sample 1", Status.PASS))).status is status
