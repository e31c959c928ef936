"""A worker extension, through which a test can ask what the adapter holds."""

import gc

from samplers.toolkit import SlotBatch


class Inspection:
    def requests_held(self):
        gc.unfreeze()  # vLLM freezes what exists at its start, which hides it from `get_objects`
        gc.collect()
        return [len(one) for one in gc.get_objects() if type(one) is SlotBatch]
