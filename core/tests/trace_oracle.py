"""What `log_logits` should record, from the oracle's rows."""

import dataclasses
import itertools

import numpy as np

import oracle
import samplers
from oracle import live


def with_loggers(chain, top=10):
    """`log_logits` before, between and after the samplers."""
    steps = [f"{sampler} | log_logits({top})" for sampler in samplers.parse(chain)]
    return " | ".join(["log_sequence()", f"log_logits({top})", *steps])


def rows(request, logits):
    """The row before the chain, and after each of its samplers; for one that draws, its odds."""
    chain = list(request.chain)
    leads = [samplers.Chain(*chain[:count]) for count in range(len(chain) + 1)]
    found = [oracle.run(dataclasses.replace(request, chain=lead), logits) for lead in leads]
    for name, sampler, step in oracle.steps(request):
        if name in oracle.ODDS:
            found[-1] = oracle.ODDS[name](sampler, found[-2], step, 0.0)
    return found


def assert_records(records, expected_rows, top=10, tolerance=2e-5):
    pairs = itertools.pairwise([expected_rows[0], *expected_rows])
    for point, (record, (before, x)) in enumerate(zip(records, pairs, strict=True)):
        p, earlier, is_dropped = oracle.softmax(x), oracle.softmax(before), live(before) & ~live(x)
        where = f"point {point}, after {record.after}"
        counts = record.point, record.alive, record.dropped, len(record.top)
        assert counts == (point, live(x).sum(), is_dropped.sum(), min(top, live(x).sum())), where
        found = [record.entropy, record.removed_mass, record.moved_mass]
        wanted = [oracle.entropy(x), earlier[is_dropped].sum(), abs(p - earlier).sum() / 2]
        found += [one.probability for one in record.top]
        wanted += [*np.sort(p)[::-1][: len(record.top)]]
        for one in record.top + record.others:
            assert (one.probability is not None) == live(x)[one.token], where
            found.append(one.probability or 0)
            wanted.append(p[one.token])
        np.testing.assert_allclose(found, wanted, tolerance, tolerance, err_msg=where)
