"""What the toolkit refuses, and its edge cases. docs/adapting.md runs the usual ones."""

import numpy as np
import pytest

from runners import require_torch
from samplers import Batch, SamplerError, toolkit

torch = require_torch()


def packed(**changes):
    fields = {
        "tokens": torch.zeros(4, 2, dtype=torch.int64),
        "prompt_lengths": torch.ones(4, dtype=torch.int64),
        "device_slots": torch.tensor([3, 1, 1]),
        "input_ids": torch.tensor([2, 1, 2]),
        "positions": torch.tensor([0, 1, 2]),
        "draft_counts": torch.tensor([0, 0, 1]),
        "request_slots": np.array([3, 1]),
        "max_lengths": np.array([1, 3]),
        "most_rows": 2,
    }
    return toolkit.PackedRows(**{**fields, **changes})


@pytest.mark.parametrize(
    ("rows", "changes", "message"),
    [
        (1, {}, "each of the 1 rows"),
        (5, {}, "each of the 5 rows"),
        (3, {"positions": np.arange(3)}, "positions must be a tensor"),
        (3, {"most_rows": 1}, "most_rows is 1"),
        (3, {"request_slots": np.array([4, 1])}, "from 0 to 3"),
        (3, {"request_slots": np.array([-1, 1])}, "from 0 to 3"),
        (3, {"device_slots": torch.tensor([9, 1, 1])}, "the same slots"),
    ],
)
def test_rows_that_do_not_fit_are_refused(rows, changes, message):
    slots = toolkit.SlotBatch(4, backend="cpu")
    slots.add(1, "presence_penalty(1)")
    with pytest.raises(SamplerError, match=message):
        slots.process(torch.zeros(rows, 3), packed(**changes))


def test_a_step_without_rows():
    none = torch.zeros(0, dtype=torch.int64)
    columns = dict.fromkeys(["device_slots", "input_ids", "positions", "draft_counts"], none)
    rows = packed(**columns, request_slots=none.numpy())
    assert toolkit.SlotBatch(4).sample(torch.zeros(0, 3), rows).tolist() == []


def test_a_slot_is_an_integer():
    with pytest.raises(SamplerError, match="must be an integer"):
        toolkit.SlotBatch(4).add(torch.tensor(1), "top_k(1)")


def test_forcing_no_row_changes_nothing():
    logits = torch.ones(2, 2)
    rows = toolkit.to_device(logits, [])
    assert toolkit.force(torch.tensor([0, 1])[rows], logits, rows).tolist() == [[1, 1], [1, 1]]


def test_forcing_needs_a_token_for_each_row():
    with pytest.raises(SamplerError, match="each of the 2 rows"):
        toolkit.force(torch.tensor([0]), torch.ones(2, 2))


def test_memory_is_refused_in_chain_text_too():
    with pytest.raises(SamplerError, match="under beams"):
        toolkit.refuse_memory(["mirostat()"], "beams")


def test_reserving_for_no_rows_is_refused():
    with pytest.raises(SamplerError, match="at least one row"):
        Batch().reserve(torch.zeros(0, 5))
