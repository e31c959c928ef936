"""A pytest plugin that fails a run in which a test was skipped for a reason not listed here.

A missing browser, library or engine would otherwise pass for a green run.
"""

import re

EXPECTED = (
    # The test is for another backend, library or release than the one that runs it.
    "it writes nothing in place",
    "it takes only arrays on the host",
    "it does not involve Triton",
    "it takes a step for each line",
    "it checks the tests, at their usual size",
    "got empty parameter set for (runner)",
    "this version of transformers",
    "V1 went with vLLM 0.34",
    "vLLM 0.31's V2 runner has no n-gram speculation",
    "this release of vLLM keeps its check of the API key elsewhere",
    # Another part of the matrix runs it.
    "needs Triton and TRITON_INTERPRET=1",
    # Only a machine with a GPU runs it.
    "there is no CUDA GPU",
    "tensorrt_llm is not installed",
)


class _Check:
    def __init__(self):
        self.unexpected = set()

    def pytest_runtest_logreport(self, report):
        if report.skipped and not hasattr(report, "wasxfail"):
            reason = report.longrepr[2].removeprefix("Skipped: ")
            if not re.match("|".join(map(re.escape, EXPECTED)), reason):
                self.unexpected.add(f"{report.nodeid}: {reason}")

    pytest_collectreport = pytest_runtest_logreport

    def pytest_sessionfinish(self, session):
        if self.unexpected:
            session.exitstatus = 1

    def pytest_terminal_summary(self, terminalreporter):
        for skip in sorted(self.unexpected):
            terminalreporter.write_line(f"UNEXPECTED SKIP {skip}", red=True)


def pytest_configure(config):
    config.pluginmanager.register(_Check())
