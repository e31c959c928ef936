"""For an engine on two tensor-parallel ranks."""

import numpy as np

from . import tokens
from .checks import TOLERANCE, expected, steps
from .driver import Request


def assert_ranks_agree(engine):
    """The second rank looks up the upper half of the ids, for the token that it drew itself.

    So with only such ids left, ranks that parted would give logits that do not belong to the
    output, which is the first rank's.
    """
    upper = dict.fromkeys(range(tokens.SIZE - 5, tokens.SIZE), 30)
    request, *sides = (
        Request(f"logit_bias({upper}) | top_k(5) | xtc({p}, 0.02)", max_tokens=16)
        for p in (0.5, 0, 1)
    )
    chosen = set()
    for reply in engine([request] * 4):
        off, on = ([expected(*step) for step in steps(side, reply.tokens)] for side in sides)
        for seen, *rows in zip(reply.logprobs, off, on, strict=True):
            chosen.add(tuple(np.allclose(seen, row, atol=TOLERANCE) for row in rows))
    assert chosen - {(True, True)} == {(True, False), (False, True)}
