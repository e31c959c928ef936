"""Reports long waits on standard error."""

import contextlib
import threading
import time
from collections.abc import Iterator

from samplers.toolkit.command_line.printing import print_note

FIRST_NOTICE, LATER_NOTICES = 2.0, 3.0  # seconds before the first line, and between lines
_in_use = threading.Lock()


@contextlib.contextmanager
def waiting(activity: str) -> Iterator[None]:
    """Print `activity` now and then while the block runs, unless it is quick.

    Of nested blocks, only the outermost prints.
    """
    if not _in_use.acquire(blocking=False):
        yield
        return
    start, done = time.monotonic(), threading.Event()

    def report() -> None:
        pause = FIRST_NOTICE
        while not done.wait(pause):
            print_note("samplers", f"{activity} ({time.monotonic() - start:.0f} s)")
            pause = LATER_NOTICES

    with contextlib.ExitStack() as stack:
        stack.callback(_in_use.release)
        (thread := threading.Thread(target=report, daemon=True)).start()
        stack.callback(thread.join)
        stack.callback(done.set)
        yield
