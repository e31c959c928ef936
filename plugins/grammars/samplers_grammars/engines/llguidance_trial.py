"""Tries a grammar in a child process that has little time and little stack.

No limit on a source bounds llguidance's work: `((a{1000}){1000}){1000}` is slow, and a long chain
of `$ref`s overflows the stack and kills the process. Native code cannot be interrupted in a thread.
The child runs this file as a script, so it imports nothing of ours.
"""

from __future__ import annotations

import bisect
import json
import os
import re
import signal
import sys
import threading
import time
from typing import Any

import llguidance
from llguidance import LLMatcher

SECONDS = 0.4  # of CPU time, which load does not use up
_DOUBTFUL = 0.02, 0.06  # seconds, around what a server allows by default
_STACK_BYTES = 2 * 2**20  # a quarter of what the real compilation usually has
_PATIENCE = 60  # seconds by the clock, for a child that gets no CPU
_START = (
    "import runpy, sys; sys.path.append(sys.argv[1]); runpy.run_path(sys.argv[2], None, '__main__')"
)
_WARM_UP = 'start: /\\w/ %json {"type": "number"}'
# The keywords that an error may be about, by a word in it.
_HINTS = {
    "regex": "pattern patternProperties format minimum maximum exclusiveMinimum exclusiveMaximum",
    "pattern": "pattern patternProperties",
    "unsatisfiable": "enum const required allOf anyOf oneOf pattern $ref",
    "too large": "allOf anyOf oneOf",
}

KeywordPath = Any  # the keys that lead to a keyword in a schema, and then the keyword
# llguidance's error or "", the keyword that causes it, and the seconds that compiling took.
TrialResult = tuple[str, KeywordPath | None, float]


def compile_here(grammar: str, keyword_paths: list[KeywordPath]) -> TrialResult:
    """Compile a grammar that is known to be harmless, in this process."""
    start = time.thread_time()
    error = LLMatcher.validate_grammar(grammar)
    return (
        error,
        _blame(grammar, keyword_paths, error) if error else None,
        time.thread_time() - start,
    )


def compile_in_child(grammar: str, keyword_paths: list[KeywordPath]) -> TrialResult:
    """Compile a grammar in a child process. Raise `OSError` if the fault is not the grammar's."""
    import subprocess  # which the child does not need

    folder = os.path.dirname(llguidance.__path__[0])
    # Without `site`, Python starts in a few milliseconds.
    command = [sys.executable, "-I", "-S", "-c", _START, folder, __file__]
    request = json.dumps([grammar, keyword_paths]).encode()
    try:
        child = subprocess.run(command, input=request, capture_output=True, timeout=_PATIENCE)
    except subprocess.TimeoutExpired:
        raise TimeoutError("it got no time on a CPU") from None
    if child.stdout:
        error, keyword_path, seconds = json.loads(child.stdout.splitlines()[-1])
        return error, keyword_path, seconds
    if child.returncode == -signal.SIGPROF:
        return f"it takes over {SECONDS} s to compile. Make it smaller or simpler.", None, SECONDS
    if -child.returncode in (signal.SIGSEGV, signal.SIGBUS, signal.SIGABRT):
        return "it is too deep to compile. Shorten its chains of references.", None, 0
    raise OSError(f"status {child.returncode}; {child.stderr.decode(errors='replace')[-200:]}")


def _blame(grammar: str, keyword_paths: list[KeywordPath], error: str) -> KeywordPath | None:
    """Return the keyword that caused an error, or None if it cannot be found.

    Errors give no path, so this removes the keywords that one hints at until the error changes.
    """
    error = error.partition("while processing")[0]
    words = set(re.findall(r"[$\w]+", error))
    for hint, keywords in _HINTS.items():
        words.update(keywords.split() if hint in error.lower() else ())
    suspects = [
        keyword_path for keyword_path in reversed(keyword_paths) if keyword_path[-1] in words
    ]  # inner ones first

    def is_mended(last: int) -> bool:
        whole = json.loads(grammar)
        for *keys, keyword in suspects[: last + 1]:
            schema = whole["grammars"][0]["json_schema"]
            for key in keys:
                schema = schema[key]
            del schema[keyword]
        return not LLMatcher.validate_grammar(json.dumps(whole)).startswith(error)

    found = bisect.bisect_left(range(len(suspects)), True, key=is_mended)
    return suspects[found] if found < len(suspects) else None


def _try(grammar: str, keyword_paths: list[KeywordPath]) -> None:
    tokenizer = llguidance.LLTokenizer("byte")
    LLMatcher(tokenizer, _WARM_UP, log_level=0)  # so that loading the code is not timed
    start = time.thread_time()
    matcher = LLMatcher(tokenizer, grammar, log_level=0)
    seconds = time.thread_time() - start
    for _ in range(2 * (_DOUBTFUL[0] < seconds < _DOUBTFUL[1])):  # the clock may have been unlucky
        start = time.thread_time()
        LLMatcher(tokenizer, grammar, log_level=0)
        seconds = min(seconds, time.thread_time() - start)
    matcher.compute_bitmask()
    # An error may only mean that this tokenizer lacks a special token which the grammar names.
    error = LLMatcher.validate_grammar(grammar) if matcher.is_error() else ""
    print(json.dumps([error, None, seconds]), flush=True)  # in case blaming runs out of time
    if error:
        print(json.dumps([error, _blame(grammar, keyword_paths, error), seconds]), flush=True)


def _main() -> None:
    import resource

    request = json.load(sys.stdin)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    signal.signal(signal.SIGPROF, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGPROF])
    signal.setitimer(signal.ITIMER_PROF, SECONDS)
    threading.stack_size(_STACK_BYTES)
    thread = threading.Thread(target=_try, args=request)
    thread.start()
    thread.join()


if __name__ == "__main__":
    _main()
