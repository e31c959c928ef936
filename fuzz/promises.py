"""What must hold for every input."""

import warnings

from samplers import Chain, SamplerError, parse

_LONGEST_REFUSAL = 1000


def chain_or_refusal(read, *, may_be_none=False):
    """`read()` gives a chain that survives its own text, or a refusal that a server can send."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            chain = read()
        except SamplerError as error:
            message = str(error)
            assert 0 < len(message) <= _LONGEST_REFUSAL, message
            message.encode()
            return
    for warning in caught:
        str(warning.message).encode()
    if chain is None and may_be_none:
        return
    assert isinstance(chain, Chain), chain
    again = parse(str(chain))
    assert (again, hash(again), str(again)) == (chain, hash(chain), str(chain)), chain
