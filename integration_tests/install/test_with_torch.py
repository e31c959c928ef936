"""Both ways to install with the transformers extra end in a command that generates text."""

import shutil

import pytest

from ci.matrix import TORCH
from integration_tests.conformance import model, tokens
from integration_tests.install.places import ROOT, Place

pytestmark = pytest.mark.slow


@pytest.fixture
def place(tmp_path):
    place = Place(tmp_path)
    place.install(f"torch=={TORCH}")  # or the extra's range would bring in the newest release
    yield place
    shutil.rmtree(tmp_path / "venv")  # pytest would keep these gigabytes for three runs


def check_generate(place):
    """The bias leaves one token, which the model alone would not repeat."""
    folder = place.folder / "model"
    folder.mkdir()
    chain = f"logit_bias({{{tokens.IDS['q']}: 100}}) | min_p(0.1) | temperature(1.2)"
    options = f"--model={model.write(folder)}", f"--chain={chain}", "--max-tokens=6"
    assert place.run("samplers", "generate", *options, "Hi") == "qqqqqq\n"
    place.run("pip", "check")


def test_from_the_wheel(place, wheel):
    place.install(f"{wheel}[transformers]")
    check_generate(place)


@pytest.mark.skipif(not (ROOT / ".git").exists(), reason="this is not a git checkout")
def test_from_git(place):
    """This installs the last commit, not the working tree."""
    # The pip that comes with Python 3.11 refuses a git URL with no host.
    url = ROOT.as_uri().replace("file://", "git+file://localhost", 1)
    place.install(f"samplers[transformers] @ {url}")
    check_generate(place)
