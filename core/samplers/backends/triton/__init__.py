"""The `triton` backend: fused GPU kernels, in which each row can have its own program.

`edit` changes the few logits that history and lists name. `scan`
reads the rows in chunks. `cut` narrows each row to an interval of its values, looking only at
segments that can hold a survivor. `write` stores the result, without reading dead segments.

A first cut by mass puts `tally` and `gather` before `cut`, and a draw ends with `pick`.

No program reads what another of the same launch writes. Within a program, a barrier stands between
a store and any other access to that memory, because another thread may make it.
"""
