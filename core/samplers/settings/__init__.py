"""Flat settings, such as `{"top_k": 40, "temperature": 0.7}`, read as a chain.

`table` says which keys give which sampler, `other_keys` what becomes of the rest, and a `Dialect`
what differs between tools. `reader` follows all three, once `nesting` has flattened a body and
`detection` has found the tools that it fits.
"""
