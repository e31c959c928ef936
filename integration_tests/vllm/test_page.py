"""The examples in docs/vllm.md run, against the test server and its model."""

import functools
import json
import shutil
import subprocess

import pytest

from integration_tests.docs.pages import ROOT, blocks

PAGE, MODEL = ROOT / "docs" / "vllm.md", "HuggingFaceTB/SmolLM2-135M-Instruct"
(CLIENT, OFFLINE), (_, CURL) = blocks(PAGE, "python"), blocks(PAGE, "sh")


def aimed_at(server, example):
    return example.replace("http://localhost:8000", server.url).replace(MODEL, server.model)


@pytest.mark.skipif(not shutil.which("curl"), reason="curl is not installed")
def test_curl(server):
    done = subprocess.run(["sh", "-c", aimed_at(server, CURL)], capture_output=True, check=True)
    assert json.loads(done.stdout)["usage"]["completion_tokens"] > 0


def test_the_openai_client(server):
    names = {}
    exec(aimed_at(server, CLIENT), names)
    assert names["reply"].usage.completion_tokens > 0


@pytest.mark.slow
def test_offline(pretrained, monkeypatch, capfd):
    import vllm

    on_a_cpu = {"enforce_eager": True, "dtype": "float32", "max_model_len": 128}
    monkeypatch.setattr(vllm, "LLM", functools.partial(vllm.LLM, **pretrained, **on_a_cpu))
    exec(OFFLINE.replace(f'"{MODEL}", ', ""), {})
    assert len(capfd.readouterr().out.splitlines()[-1].split()) > 3
