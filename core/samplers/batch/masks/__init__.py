"""From the outputs of constrained rows to the packed masks that a backend applies.

`outputs` finds what is new in each output, `masker` has the followers write their masks on the
host, and `table` keeps those on a device.
"""
