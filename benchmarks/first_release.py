"""The source of the first release, from git, for the parts that measure against it."""

import io
import subprocess
import tarfile
from pathlib import Path

from benchmarks.workloads import cache_dir

ROOT = Path(__file__).parents[1]
_COMMIT = "030b8d3"


def source_folders() -> list[Path]:
    """Return the folders that, first on Python's path, make `import samplers` that release."""
    folder = cache_dir() / _COMMIT
    if not folder.exists():
        archive = subprocess.check_output(["git", "archive", _COMMIT, "core", "plugins"], cwd=ROOT)
        with tarfile.open(fileobj=io.BytesIO(archive)) as files:
            files.extractall(folder, filter="data")
    return [folder / "core", *folder.glob("plugins/*")]
