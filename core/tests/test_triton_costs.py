"""What a step of the `triton` backend costs, and that no result rests on the order of its threads.

Launches and uploads are counted on `meta` tensors. Memory accesses are recorded in Triton's
interpreter, which runs everything in turn, and then searched for what would race on a GPU.
"""

import ast
import bisect
import collections
import inspect
import math
import os
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
import torch

import random_inputs
from device_watch import NoHiddenWaits, Watch, meta
from random_inputs import Dice
from samplers import Batch, Chain, History, apply, backends, hooks
from samplers.backends import columns
from samplers.chain.lowering import lower
from samplers.primitives import Edit
from samplers.vocabulary import Vocabulary
from samplers.walking import flattened, stages
from test_masks import Climb
from test_no_sync import METHODS, every_primitive, tokens_from

if os.environ.get("TRITON_INTERPRET") != "1":
    pytest.skip("needs TRITON_INTERPRET=1", allow_module_level=True)
triton = pytest.importorskip("triton", reason="Triton is not installed")

import triton.language as tl  # noqa: E402
from triton.runtime.interpreter import interpreter_builder  # noqa: E402

from samplers.backends.triton import launcher, layout, scratch, table  # noqa: E402

CHAIN_A = "temperature(0.8) | top_k(50) | top_p(0.9) | min_p(0.05)"
SOURCES = ["own", "drafts", "host history", "device history"]
DTYPES = [torch.float32, torch.float16, torch.bfloat16]
THREADS = 32 * layout.WARPS

aten = torch.ops.aten
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")  # NumPy's, on masked lanes


def batch_of(chains, tokenizer=None, prompt=(1,) * 20):
    batch = Batch(tokenizer, "triton")
    for key, chain in enumerate(chains):
        batch.add(key, chain, prompt=prompt, output=[2], seed=key)
    return batch


class Costs(Watch):
    """Also lists the launches: of our kernels, and of torch's for any work on the device."""

    def __init__(self):
        super().__init__()
        self.launches, self.allocated = [], 0

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        uploads = self.uploads
        result = super().__torch_dispatch__(op, types, args, kwargs)
        if getattr(result, "is_meta", False) and not op.is_view and uploads == self.uploads:
            if op is not aten.empty.memory_format:
                self.launches.append(str(op))
            if not op._schema.is_mutable:
                self.allocated += result.numel()
        return result


@pytest.fixture
def costs_of(monkeypatch):
    """`costs_of(call, ...)` fails if the call would wait for the device. No kernel runs."""

    def measure(call, *args, **kwargs):
        costs = Costs()
        with monkeypatch.context() as patch, NoHiddenWaits(), costs:
            patch.setattr(backends, "choose", lambda *_: hooks.backends()["triton"])
            patch.setattr(launcher, "interpret", lambda k, *_: costs.launches.append(k.fn.__name__))
            call(*args, **kwargs)
        return costs

    return measure


@pytest.fixture
def steady(costs_of, tokenizer):
    """The costs of a step that follows another, after each request has gained a token."""

    def measure(chains, method="process", source="own", dtype=torch.float32, length=20):
        batch, rows = batch_of(chains, tokenizer, [1] * length), len(chains)
        step, logits = getattr(batch, method), meta(rows, 151_936, dtype=dtype)
        costs_of(step, logits, **tokens_from(source, rows))
        for key in range(rows):
            batch.extend(key, [5])
        return costs_of(step, logits, **tokens_from(source, rows))

    return measure


@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_chain_a_takes_three_launches_and_a_draw_one_more(steady, dtype, source):
    for rows in 1, 3, 256 if dtype is torch.float32 else 128:  # more would take a second slice
        assert 1 <= len(steady([CHAIN_A] * rows, "process", source, dtype).launches) <= 3
        assert 1 <= len(steady([CHAIN_A] * rows, "sample", source, dtype).launches) <= 4


def has_kernels(chain, tokenizer):
    """The backend hands any other chain to `array`, which has its own costs."""
    steps = flattened(lower(chain, Vocabulary(tokenizer, None)))
    return not any(map(hooks.backends()["triton"].lacks, steps))


def chains_of_one_stage(tokenizer, count, with_edits):
    dice, chains = Dice(int(with_edits)), []
    while len(chains) < count:
        if not has_kernels(chain := random_inputs.chain(dice), tokenizer):
            continue
        steps = lower(chain, Vocabulary(tokenizer, None))
        if len(stages(steps)) == 1 and any(isinstance(s, Edit) for s in steps) == with_edits:
            chains.append(chain)
    assert all(any(name in str(chain) for chain in chains) for name in ("mirostat", "adaptive_p"))
    return chains


@pytest.mark.parametrize(("with_edits", "most"), [(False, 5), (True, 7)])
def test_one_stage_takes_five_launches_and_history_rules_two_more(
    steady, tokenizer, with_edits, most
):
    chains = chains_of_one_stage(tokenizer, 240, with_edits)
    for number, chain in enumerate(chains):
        launches = steady([chain], "process", SOURCES[number % 4], DTYPES[number % 3]).launches
        assert len(launches) <= most, (str(chain), launches)
    for source in SOURCES:
        for dtype in DTYPES:
            assert len(steady(chains[:128], "process", source, dtype).launches) <= most
        assert len(steady(chains[:128], "sample", source).launches) <= most + 1


def test_a_temperature_before_an_edit_costs_no_launch(steady):
    edits = "logit_bias({1: 2}) | frequency_penalty(1) | dry(0.8, breakers=[])"
    first, last = f"temperature(2) | {edits} | top_k(9)", f"{edits} | temperature(2) | top_k(9)"
    assert steady([first]).launches == steady([last]).launches
    logits = torch.tensor(np.random.default_rng(0).normal(0, 3, (1, 9)), dtype=torch.float32)
    ours, expected = (
        apply(logits, first, outputs=[[1, 2, 3, 1, 2]], backend=name)
        for name in ("triton", "array")
    )
    torch.testing.assert_close(ours, expected)


def test_the_count_includes_what_torch_launches(costs_of):
    x = meta(4, 4)
    costs = costs_of(lambda: (x[1:].T, x.T.contiguous(), x.zero_(), meta(3)))
    assert costs.launches == ["aten.clone.default", "aten.zero_.default"]
    assert costs.allocated == 19


@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.parametrize("method", METHODS)
def test_no_step_waits(steady, method, source):
    steady(every_primitive(), method, source, DTYPES[SOURCES.index(source) % 3])


@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.parametrize("method", METHODS)
def test_a_steady_step_uploads_once_and_allocates_only_its_result(
    steady, tokenizer, method, source
):
    chains = [chain for chain in every_primitive() if has_kernels(chain, tokenizer)]
    short, long = (steady(chains, method, source, torch.float16, n) for n in (20, 5000))
    assert short.uploads == long.uploads <= (0 if source == "device history" else 1)
    # Nine numbers say where a row's tokens lie, or are the tokens. That leaves no parameters.
    assert short.uploaded == long.uploaded <= 9 * len(chains)
    assert short.allocated == long.allocated == (0 if method == "process" else len(chains))


def test_a_host_history_that_grows_travels_in_one_copy(costs_of):
    batch, tokens = batch_of(["presence_penalty(1) | top_k(5)"] * 3), np.zeros((3, 9), np.int64)
    logits = meta(3, 100)
    for end in 5, 6, 7:
        tokens[:, end - 1] = end
        costs = costs_of(batch.sample, logits, history=History(tokens, prompt_ends=4, ends=end))
    assert costs.uploads == 1


def test_a_request_that_comes_uploads_only_its_own_slot_and_a_new_chain(costs_of):
    batch, options = batch_of([CHAIN_A] * 256), tokens_from("device history", 256)
    costs_of(batch.process, meta(256, 1000), range(256), **options)

    def uploaded_after_replacing(chain):
        batch.remove(7)
        batch.add(7, chain)
        return costs_of(batch.process, meta(256, 1000), range(256), **options).uploaded

    entry = 1 + layout.JOB_SIZE.value
    assert uploaded_after_replacing(CHAIN_A) == entry
    assert entry < uploaded_after_replacing("top_k(7)") < entry + 100
    assert uploaded_after_replacing(CHAIN_A) == uploaded_after_replacing("top_k(7)") == entry


def test_another_order_of_rows_uploads_no_parameters(costs_of):
    biases = dict.fromkeys(range(500), 1)
    batch = batch_of([f"logit_bias({biases}) | top_k({k}) | mirostat()" for k in (2, 3, 4)])
    costs_of(batch.sample, meta(3, 1000))
    costs = costs_of(batch.sample, meta(2, 1000), [2, 0])
    assert costs.uploaded <= 2 * 5  # each row's slot, and where its tokens lie
    assert costs.allocated == 2


class Buffer(NamedTuple):
    name: str
    start: int
    size: int
    itemsize: int
    is_blank: bool  # holds nothing that may be read when a step starts


class Event(NamedTuple):
    kind: str  # launch, program, barrier, load, store or atomic
    site: tuple[str, str, int] | None = None  # file, function and line
    buffer: Buffer | None = None
    items: np.ndarray | None = None
    lanes: np.ndarray | None = None
    width: int = 0


class Recorder:
    """Lists all that kernels do to memory, and stops any access outside the arrays they have."""

    def __init__(self, monkeypatch):
        self.events, self._buffers, by_address = [], [], []
        launch, of_array, load = launcher.interpret, columns.of_array, table.Table._load

        def recorded_load(*args):
            loaded = load(*args)
            by_address.append(("bytecode", loaded.words.tensor))
            return loaded

        def recorded_launch(kernel, *args):
            named = zip(inspect.signature(kernel.fn).parameters, args[-1], strict=True)
            arrays = [(name, one.tensor) for name, one in named if hasattr(one, "tensor")]
            found = {self._describe(*pair) for pair in by_address + arrays}
            self._buffers = sorted((b for b in found if b.size), key=lambda b: (b.start, b.size))
            self.events.append(Event("launch"))
            launch(kernel, *args)

        recorded_column = _after(lambda array: by_address.append(("column", array)), of_array)
        monkeypatch.setattr(columns, "of_array", recorded_column)
        monkeypatch.setattr(table.Table, "_load", recorded_load)
        monkeypatch.setattr(launcher, "interpret", recorded_launch)
        for method, hook in {
            "set_grid_idx": lambda *_: self.events.append(Event("program")),
            "create_barrier": lambda *_: self.events.append(Event("barrier", _site())),
            "create_masked_load": lambda at, mask, *_: self._access("load", at, mask),
            "create_masked_store": lambda at, value, mask, *_: self._access("store", at, mask),
            "create_atomic_rmw": lambda op, at, value, mask, *_: self._access("atomic", at, mask),
        }.items():
            hooked = _after(hook, getattr(interpreter_builder, method))
            monkeypatch.setattr(interpreter_builder, method, hooked)

    def _describe(self, name, array):
        if name in (*scratch.Buffers._fields, "blank"):
            is_unused = name == "wide" and array.numel() < layout.CHUNK.value  # as in float32
            size = 0 if is_unused else array.numel()
            return Buffer(name, array.data_ptr(), size, array.itemsize, is_blank=name != "marks")
        last = sum(
            (size - 1) * step for size, step in zip(array.shape, array.stride(), strict=True)
        )
        return Buffer(name, array.data_ptr(), array.numel() and last + 1, array.itemsize, False)

    def _access(self, kind, pointers, mask):
        lanes = np.flatnonzero(np.broadcast_to(mask.data, pointers.data.shape))
        if len(lanes):
            addresses = pointers.data.ravel()[lanes].astype(np.int64)
            place = bisect.bisect(self._buffers, addresses[0], key=lambda buffer: buffer.start)
            buffer, site = self._buffers[place - 1], _site()
            items = (addresses - buffer.start) // buffer.itemsize
            assert 0 <= items.min() <= items.max() < buffer.size, f"out of bounds at {site}"
            items, lanes = items.astype(np.int32), lanes.astype(np.int32)
            self.events.append(Event(kind, site, buffer, items, lanes, pointers.data.size))


def _after(hook, function):
    def hooked(*args, **kwargs):
        hook(*args)
        return function(*args, **kwargs)

    return hooked


_TRITON = str(Path(triton.__file__).parent) + os.sep


def _site():
    """The line that called into Triton."""
    frame = sys._getframe()
    while not frame.f_code.co_filename.startswith(_TRITON):
        frame = frame.f_back
    while frame.f_code.co_filename.startswith(_TRITON):
        frame = frame.f_back
    return os.path.basename(frame.f_code.co_filename), frame.f_code.co_name, frame.f_lineno


def test_a_draw_without_a_write_stores_no_logit(monkeypatch):
    rows = torch.tensor(random_inputs.row(Dice(0), "peaked", 5000)[None], dtype=torch.float32)
    recorder = Recorder(monkeypatch)
    batch_of([CHAIN_A]).sample(rows, write=False)
    assert {e.kind for e in recorder.events if e.buffer and e.buffer.name == "logits"} == {"load"}


def test_history_rules_read_an_engines_tokens_once_and_only_within_their_reach(monkeypatch):
    chain = "dry(0.8, breakers=[[7]], window=900) | repetition_penalty(1.1, window=50)"
    tokens, recorder = torch.tensor([PROMPT], dtype=torch.int32), Recorder(monkeypatch)
    batch = batch_of([f"{chain} | frequency_penalty(1)"])
    batch.process(torch.zeros(1, 9), history=History(tokens, prompt_ends=1000))
    reads = [e.items for e in recorder.events if e.buffer and e.buffer.start == tokens.data_ptr()]
    assert sorted(np.concatenate(reads)) == list(range(len(PROMPT) - 900, len(PROMPT)))


@pytest.mark.parametrize(
    ("vocab", "dtype", "method"),
    [(49_152, torch.bfloat16, "sample"), (151_936, torch.float32, "process")],
)
def test_chain_a_reads_the_logits_little_more_than_once_and_writes_them_once(
    monkeypatch, vocab, dtype, method
):
    """The leaders are scattered, which is the worst case: a model's favour the low ids."""
    rows = [random_inputs.row(Dice(seed), "peaked", vocab) for seed in range(2)]
    logits, recorder = torch.tensor(np.array(rows)).to(dtype), Recorder(monkeypatch)
    getattr(batch_of([CHAIN_A] * 2), method)(logits)
    counts, others = collections.defaultdict(lambda: np.zeros(logits.numel(), int)), 0
    for event in recorder.events:
        if event.buffer and event.buffer.name == "logits":
            np.add.at(counts[event.kind], event.items, 1)
        elif event.buffer:
            others += len(np.unique(event.items))
    reads = counts["load"].reshape(2, vocab).mean(axis=1)
    print(f"{vocab}: reads {reads}, other accesses {others / logits.numel():.3f} per logit")
    assert counts["load"].min() == 1
    assert reads.max() <= 1.2
    assert (counts["store"] == 1).all()
    assert others <= 0.5 * logits.numel()  # so no copy of the row is read in its place


class Shadow:
    """For each item of a buffer, when it was last used. Times are places in the list of events."""

    def __init__(self, size):
        self.load, self.store, self.atomic, self.first_load = np.full((4, size), -1, np.int32)
        self.lane = np.zeros(size, np.int64)  # of the loads since the last barrier; -1 for several


def faults_in(events, without=None):
    """Yields the faults in one step's events, as if the barrier at the site `without` were gone.

    Atomics may meet within a program. A lane may store where it alone has loaded, unless the
    tensor is so small that several threads hold each of its lanes.
    """
    shadows, launch, program, barrier = {}, 0, 0, 0
    for now, (kind, site, buffer, items, lanes, width) in enumerate(events):
        if buffer is None:
            launch = now if kind == "launch" else launch
            program = now if kind == "program" else program
            barrier = barrier if site and site == without else now
            continue
        if buffer not in shadows:
            shadows[buffer] = Shadow(buffer.size)
        shadow = shadows[buffer]
        stored, first_load = shadow.store[items], shadow.first_load[items]
        written, is_loaded = np.maximum(stored, shadow.atomic[items]), shadow.load[items] > barrier
        lanes = lanes + np.int64(width << 32) if width >= THREADS else np.full(len(items), -1)
        is_shared = is_loaded & ((shadow.lane[items] != lanes) | (lanes < 0))
        found = {
            "what another program wrote": (launch < written) & (written < program),
            "what was stored, with no barrier": (stored if kind == "atomic" else written) > barrier,
        }
        if kind != "store":
            found["what was never written"] = (written < 0) & buffer.is_blank
        if kind == "load":
            shadow.first_load[items] = np.where(first_load > launch, first_load, now)
            shadow.lane[items] = lanes
            shadow.lane[items[is_shared | (shadow.lane[items] != lanes)]] = -1
        else:
            found["what another program read"] = (launch < first_load) & (first_load < program)
            found["what other lanes read, with no barrier"] = is_shared
        if kind == "store":
            found["one place from two lanes"] = np.diff(np.sort(items)) == 0
        getattr(shadow, kind)[items] = now
        for what, is_found in found.items():
            if is_found.any():
                yield f"{kind} of {what}: {buffer.name} at {site}"


@triton.jit
def _racy(x, blank, how: tl.constexpr):
    lanes, mine = tl.arange(0, 512), x + 512 * tl.program_id(0)
    if how == "what another program wrote":
        tl.atomic_add(x + lanes, 1)
    elif how == "what another program read":
        tl.store(mine + lanes, tl.load(x + 512 + lanes))
    elif how == "what was stored, with no barrier":
        tl.store(mine + lanes, 1)
        tl.load(mine)
    elif how == "what other lanes read, with no barrier":
        tl.store(mine + lanes, tl.load(mine + 511 - lanes))
    elif how == "one place from two lanes":
        tl.store(mine + lanes // 2, lanes)
    elif how == "what was never written":
        tl.load(blank + lanes)
    else:
        tl.store(mine + lanes, tl.load(mine + lanes) + 1)


@pytest.mark.parametrize(
    "how",
    [
        "what another program wrote",
        "what another program read",
        "what was stored, with no barrier",
        "what other lanes read, with no barrier",
        "one place from two lanes",
        "what was never written",
        None,
    ],
)
def test_the_detector_catches(monkeypatch, how):
    recorder, x = Recorder(monkeypatch), torch.zeros(1024, dtype=torch.int32)
    arrays = launcher.Pointer(x), launcher.Pointer(torch.zeros(512))
    launcher.interpret(_racy, 2, 1, 0, (*arrays, how))
    faults = list(faults_in(recorder.events))
    assert bool(faults) == bool(how)
    assert all(how in fault for fault in faults)


VOCAB = 4200  # two chunks, the second nearly empty
PROMPT = [1, 2, 3, 5, 1, 2, 7, 4, 6, 0, 4199, 1, 2, 3, 1] * 80  # more than one tile
EDITS = (
    "repetition_penalty(1.3) | dry(0.8, breakers=[[7], [4, 6, 0]]) | no_repeat_ngram(3)"
    " | logit_bias({1: 2, 4198: -1}) | ban([[2, 3], [6]])"
)
PROTECTING = "xtc(1, 0.0001, protect=[0, 1, 2, 3, 4, 5, 6, 7])"
CASES = {
    "by rank": (
        torch.float32,
        [(CHAIN_A, "peaked"), ("top_k(3000) | top_p(0.9)", "flat"), ("top_k(9)", "constant")],
    ),
    "by mass": (
        torch.float16,
        [("temperature(3) | top_p(0.95)", "flat"), ("typical(0.5, 7) | top_a(0.1)", "peaked")],
    ),
    "by survivors": (
        torch.float32,
        [
            ("top_h(0.5) | dynamic_temperature(0.5, 2) | quadratic_smoothing(0.3)", "peaked"),
            (f"top_n_sigma(3) | {PROTECTING} | min_p(0.1)", "peaked"),
            ("tail_free(0.9)", "peaked"),
        ],
    ),
    "edits": (
        torch.bfloat16,
        [(f"{EDITS} | min_p(0.1) | presence_penalty(1)", "peaked"), (Chain(), "peaked")],
    ),
    "not finite": (
        torch.float32,
        [(EDITS, "infinite"), ("top_p(0.9) | top_k(2)", "infinite"), ("top_p(0.9)", "dead")],
    ),
    # The second grammar allows no token at all, which leaves the end token.
    "masks": (torch.bfloat16, [(Climb(VOCAB), "peaked"), (Climb(1), "nan")]),
    "memory": (torch.float32, [("mirostat()", "peaked"), ("top_k(9) | adaptive_p(0.3)", "nan")]),
}


def row_of(kind):
    row = random_inputs.row(Dice(0), kind if kind in random_inputs.ROWS else "peaked", VOCAB)
    if kind == "infinite":
        row[[1, 9, 4100]] = math.inf
    return np.full(VOCAB, -math.inf) if kind == "dead" else row


@pytest.fixture(scope="module")
def steps():
    """The events of one step for each case."""
    steps = {}

    def record(name, call, rows, dtype=torch.float32, **options):
        with pytest.MonkeyPatch.context() as monkeypatch:
            recorder = Recorder(monkeypatch)
            call(torch.tensor(np.array(rows)).to(dtype), **options)
            assert not call.__self__._stepper._workspace.scratch._marks.any()
        steps[name] = recorder.events

    for name, (dtype, cases) in CASES.items():
        chains, kinds = zip(*cases, strict=True)
        batch = batch_of(chains, prompt=PROMPT)
        step = batch.process if "dead" in kinds else batch.sample
        record(name, step, [row_of(kind) for kind in kinds], dtype)
    batch, rows = batch_of(["frequency_penalty(1) | mirostat()"]), [row_of("peaked")] * 2
    record("drafts", batch.sample, rows, keys=[0, 0], drafts=[[], [3]], logprobs=True)
    record("draw", batch_of([None]).draw, rows[:1])
    narrow = History(torch.tensor([PROMPT], dtype=torch.int32), prompt_ends=3)
    record("int32", batch_of([EDITS]).process, rows[:1], history=narrow)
    return steps


@pytest.mark.parametrize("name", [*CASES, "drafts", "draw", "int32"])
def test_nothing_races_or_reads_scratch_before_it_is_written(steps, name):
    assert not set(faults_in(steps[name]))


def test_the_cases_reach_every_access_and_barrier(steps):
    written = {
        (path.name, node.lineno)
        for path in Path(launcher.__file__).parent.glob("*.py")
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.Call)
        and ast.unparse(node.func).startswith(("tl.load", "tl.store", "tl.atomic", "tl.debug"))
    }
    sites = {event.site for events in steps.values() for event in events if event.site}
    assert written == {(file, line) for file, _, line in sites}


@pytest.mark.parametrize(
    ("name", "function"), [("by rank", "pack"), ("by rank", "sift"), ("edits", "_run")]
)
def test_the_detector_catches_a_removed_barrier(steps, name, function):
    barriers = {e.site for e in steps[name] if e.kind == "barrier" and e.site[1] == function}
    assert any(any(faults_in(steps[name], without=site)) for site in barriers)
