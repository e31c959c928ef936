"""Turns the outputs of constrained rows into the packed masks that a backend applies.

`outputs` finds what is new in each output, `tracks` passes that to the followers, `masker` has them
write their masks on the host, and `table` keeps those on a device.
"""
