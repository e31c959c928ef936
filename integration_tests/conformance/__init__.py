"""One set of cases that every adapter runs through its real engine. It needs no torch.

An engine's folder subclasses `suite.Conformance` and gives it a fixture `engine`: a function from a
list of `Request` to a list of `Reply`, which runs them together on the model that `model.write`
saves. To add a case, add a line to `cases.py`.
"""

import os

import pytest

os.environ["SAMPLERS_WATERMARK_TEST"] = "1234567890123456789"  # servers inherit it

pytest.register_assert_rewrite(f"{__name__}.checks", f"{__name__}.suite")
