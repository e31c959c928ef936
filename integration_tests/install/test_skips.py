"""`.ci/run` fails on a skip that nobody expected."""

import subprocess
import sys

import pytest

from integration_tests.install.places import ROOT


@pytest.mark.parametrize("options", [[], ["-n", "1"]], ids=["alone", "with workers"])
@pytest.mark.parametrize(
    ("body", "status"),
    [
        ("def test_b():\n    pytest.skip('there is no CUDA GPU')", 0),
        ("def test_b():\n    pytest.skip('no browser')", 1),
        ("pytest.importorskip('an_absent_engine')", 1),
    ],
    ids=["expected", "a test", "a module"],
)
def test_only_an_expected_skip_passes(tmp_path, options, body, status):
    (tmp_path / "test_a.py").write_text("def test_a():\n    pass")
    (tmp_path / "test_b.py").write_text(f"import pytest\n{body}")
    command = [sys.executable, "-m", "pytest", "-p", "ci.skips", *options, tmp_path]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert (done.returncode, "UNEXPECTED SKIP" in done.stdout) == (status, bool(status))
