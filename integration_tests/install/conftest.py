import subprocess
import sys

import pytest

from integration_tests.install.places import ROOT


@pytest.fixture(scope="session")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    build = sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps", "--wheel-dir", folder
    subprocess.run([*build, ROOT], check=True)
    [path] = folder.glob("samplers-*-py3-none-any.whl")
    return path
