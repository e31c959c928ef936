"""Ranks are separate processes, and must choose the same tokens."""

import os
import pickle
import subprocess
import sys

from integration_tests.docs.pages import ROOT
from integration_tests.trtllm import double, rank
from samplers_trtllm import sampling_params


def test_two_ranks_agree_without_a_seed(folder, tokenizer, tmp_path):
    with double.installed():
        llm = double.llm.TorchLLM(folder, disable_overlap_scheduler=True)
        params = sampling_params(rank.CHAIN, tokenizer, llm=llm, max_tokens=12)
    path = tmp_path / "work"
    path.write_bytes(pickle.dumps((folder, params)))
    environment = os.environ | {"PYTHONHASHSEED": "random"}
    subprocess.run(
        [sys.executable, "-m", rank.__name__, path], cwd=ROOT, env=environment, check=True
    )
    here = rank.outputs(folder, params)
    assert pickle.loads(path.read_bytes()) == here
    assert len(set(here)) == 8
