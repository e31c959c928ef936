"""The `cuda` kernel under AddressSanitizer and ThreadSanitizer. These run under `ci/emulate`.

A sanitizer must be loaded before all else, so each test has a process of its own.
"""

import os
import subprocess
import sys

import pytest

import runners

if not runners.EMULATED:
    pytest.skip("it needs ci/emulate", allow_module_level=True)

import emulator
from emulator.checks.faults import FAULTS

ENDLESS = 3600  # seconds, which only a loop that never ends can take
REPORTS = {
    "address": ("ERROR: AddressSanitizer", "runtime error: index"),
    "shared": ("ThreadSanitizer: data race",),
    "global": ("ThreadSanitizer: data race",),
}


def run(check, *arguments):
    """`check` is "address", or the memory in which to look for races: "shared" or "global"."""
    script = emulator.HERE / "checks" / "workloads.py"
    options = ["--global-memory"] if check == "global" else []
    environment = os.environ | {
        "PYTHON": sys.executable,
        "EMULATED_SANITIZER": "address" if check == "address" else "thread",
        # ThreadSanitizer cannot see how these libraries order their own threads.
        "OMP_NUM_THREADS": "1",
        "OPENBLAS_NUM_THREADS": "1",
        "TOKENIZERS_PARALLELISM": "false",
    }
    command = [emulator.HERE.parents[2] / "ci" / "emulate", script, *arguments, *options]
    return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=ENDLESS)


def assert_clean(check, workloads):
    done = run(check, *workloads.split())
    assert (done.returncode, done.stdout.split()) == (0, workloads.split()), done.stderr[:6000]


def test_no_value_in_a_history_leads_out_of_bounds():
    assert_clean("address", "wild_histories wild_packed_rows")


@pytest.mark.slow
def test_no_slot_leads_past_the_prompt_lengths():
    workloads = "fewer_prompt_lengths_than_slots no_slots_of_tokens wild_drafts_with_memory"
    assert_clean("address", workloads)


@pytest.mark.slow
@pytest.mark.parametrize(
    "workloads",
    [
        "mixed large_teams half_and_unaligned short_scratch overflowing_lists long_rows",
        "long_histories full_argument masks_in_parts separate_rows",
    ],
)
def test_nothing_is_out_of_bounds(workloads):
    assert_clean("address", workloads)


@pytest.mark.slow
@pytest.mark.parametrize("memory", ["shared", "global"])
@pytest.mark.parametrize(
    "workloads",
    [
        "mixed short_scratch overflowing_lists long_histories separate_rows",
        "half_and_unaligned large_teams",
    ],
)
def test_there_is_no_race(memory, workloads):
    assert_clean(memory, workloads)


@pytest.mark.slow
@pytest.mark.parametrize("name", FAULTS)
def test_a_planted_fault_is_caught(name):
    fault = FAULTS[name]
    done = run(fault.check, fault.workload, "--fault", name)
    assert done.returncode != 0
    assert any(report in done.stderr for report in REPORTS[fault.check]), done.stderr[:6000]
    assert "run_rows" in done.stderr or fault.file in done.stderr, done.stderr[:6000]
