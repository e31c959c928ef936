"""The adapter's public names still take the calls that they took when it was released."""

import released


def test_every_public_name_takes_the_calls_that_it_took():
    released.assert_kept("samplers_transformers")
