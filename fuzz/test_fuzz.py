"""A short seeded run of each target, and proof that a fault would be reported."""

import os
import re
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

from fuzz import TARGETS
from samplers import SamplerError, parse

pytestmark = pytest.mark.skipif(not find_spec("atheris"), reason="needs `pip install atheris`")

RUNS = 1000
# A message for an unknown name calls this. No seed has one, so the fuzzer must get there itself.
PLANTED = """
import difflib, runpy
difflib.get_close_matches = lambda *args, **kwargs: 1 / 0
runpy.run_module("fuzz", run_name="__main__")
"""


def fuzz(start, target, folder):
    """In `folder`, where the input is saved if there is a fault."""
    environment = {
        **os.environ,
        "PYTHONPATH": str(Path(__file__).parents[1]),
        "PYTHONHASHSEED": "0",
    }
    command = [sys.executable, *start, target, "--runs", str(RUNS), "--seed", "1"]
    run = subprocess.run(
        command, cwd=folder, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
    )
    return run.returncode, run.stdout.decode(errors="replace")


@pytest.mark.parametrize("target", TARGETS)
def test_every_input_gives_a_chain_or_a_refusal(target, tmp_path):
    status, log = fuzz(["-m", "fuzz"], target, tmp_path)
    assert status == 0, log[-4000:]
    at_first, at_last = map(int, re.findall(r"(?:INITED|DONE) +cov: (\d+)", log))
    assert at_last > at_first
    assert int(re.search(r"Done (\d+) runs", log)[1]) >= RUNS


def test_a_fault_fails_the_run_and_its_input_is_saved(tmp_path):
    status, log = fuzz(["-c", PLANTED], "text", tmp_path)
    assert (status, "ZeroDivisionError" in log) == (1, True)
    [saved] = tmp_path.glob("crash-*")
    with pytest.raises(SamplerError, match=r"(?i)unknown|no keyword"):
        parse(saved.read_bytes().decode(errors="surrogateescape"))
