"""The sessions with which this repository measures compilegate itself."""

import pytest


@pytest.mark.parametrize("mode", ["--inference", "--training"])
def test_a_slice_of_the_sensitivity_session(repo, mode):
    repo.add_own_sessions()
    only = [f"--only=models.py:{name}" for name in ("conv_net", "attention")]
    done = repo.nox(
        "-s", "sensitivity", "--", "--part=numeric", "--suite=custom", "--device=cpu", mode, *only
    )
    faults = 10 if mode == "--training" else 5
    tally = f"caught: {2 * faults}, missed: 0, misnamed: 0, rounding: 0, no effect: 0, pass: 4"
    assert f"{tally}, false alarm: 0" in done.out, done.text
    assert done.code == 0
    assert "holds no compilegate results" in repo.cli("report", ".compilegate").text


def test_the_reproducers_of_faults_are_run_again(repo):
    repo.add_own_sessions()
    done = repo.nox("-s", "faults", "--", "--only=masked_select_broadcast")
    assert "masked_select_broadcast  RuntimeError: Runtime assertion failed" in done.out, done.text
