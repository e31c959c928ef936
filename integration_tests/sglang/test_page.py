"""The examples in docs/sglang.md run, against the test server and its model."""

import json
import os
import shutil
import subprocess
import sys

import pytest

from integration_tests.docs.pages import ROOT, blocks
from integration_tests.sglang import serving

PAGE = ROOT / "docs" / "sglang.md"
(CLIENT, OFFLINE), (_, CURL) = blocks(PAGE, "python"), blocks(PAGE, "sh")
REFUSAL = """
    try:
        engine.generate("x", {"custom_params": {"samplers": "min_p(2)"}})
    except ValueError as error:
        print(error)
    print(engine.generate("x", {**params, "custom_params": {"samplers": 'regex("q{5}")'}})["text"])
"""


def aimed_at(server, example):
    return example.replace("http://localhost:30000", server.url)


@pytest.mark.skipif(not shutil.which("curl"), reason="curl is not installed")
def test_curl(server):
    done = subprocess.run(["sh", "-c", aimed_at(server, CURL)], capture_output=True, check=True)
    assert json.loads(done.stdout)["meta_info"]["completion_tokens"] > 0


def test_the_openai_client(server):
    names = {}
    exec(aimed_at(server, CLIENT), names)
    assert names["reply"].usage.completion_tokens > 0


@pytest.mark.slow
def test_offline(tmp_path):
    script = OFFLINE.replace('Instruct")', f'Instruct", **{serving.ON_A_CPU})')
    script = script.replace("\n    engine.shutdown()", f"{REFUSAL}    engine.shutdown()")
    (tmp_path / "offline.py").write_text(script)
    env = os.environ | serving.variables(tmp_path)
    done = subprocess.run(
        [sys.executable, tmp_path / "offline.py"], env=env, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr[-4000:]
    story, _, rest = done.stdout.partition("min_p: p must be")
    assert len(story.split()) > 3
    assert rest.splitlines()[1] == "qqqqq"
