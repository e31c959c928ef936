import pytest
import transformers

from integration_tests.conformance import model


@pytest.fixture(scope="session")
def folder(tmp_path_factory):
    return str(model.write(tmp_path_factory.mktemp("trtllm")))


@pytest.fixture(scope="session")
def tokenizer(folder):
    return transformers.AutoTokenizer.from_pretrained(folder)
