"""The HTML report, in headless Chromium. A console error or a request fails any test."""

import dataclasses
import re

import numpy as np
import pydantic
import pytest

import samplers
from integration_tests.conformance import tokens as alphabet
from samplers import cli
from samplers_trace import Candidate, LogitsRecord, LogLogits, LogSequence, Rule, Trace, tracing
from samplers_trace.explain import report
from samplers_trace.explain.story import Step, Story, candidates, has_changed, story_of

DESKTOP, PHONE = {"width": 1280, "height": 720}, {"width": 375, "height": 700}
CHAINS = "top_k(6) | temperature(0.7) | top_k(50)", "temperature(3)"
READ_CARDS = """cards => cards.map(card => ({
    name: card.querySelector("summary b").textContent,
    effect: card.querySelector(".effect").textContent,
    rows: [...card.querySelectorAll(".candidate")].map(row => {
        const width = name => row.querySelector(name)?.getBoundingClientRect().width;
        return {
            token: Number(row.dataset.token),
            won: row.querySelector(".star") !== null,
            was: [row.querySelector(".was")?.textContent, width(".before") / width(".bars")],
            now: [row.querySelector(".now").textContent, width(".after") / width(".bars")],
        };
    }),
}))"""


@pytest.fixture(scope="module")
def tab(browser):
    """One for all the tests, since opening it takes longer than most of them."""
    page, faults, requests = browser.new_page(has_touch=True), [], []
    page.set_default_timeout(10_000)
    page.on("console", lambda message: faults.append(message.text))
    page.on("pageerror", lambda error: faults.append(error))
    page.context.on("request", lambda request: requests.append(request.url))
    return page, faults, requests


@pytest.fixture
def visit(tab):
    page, faults, requests = tab
    faults.clear()
    requests.clear()
    opened = []

    def visit(path, screen=DESKTOP, color_scheme="light"):
        opened.append(path.as_uri())
        page.set_viewport_size(screen)
        page.emulate_media(color_scheme=color_scheme)
        page.goto(path.as_uri())
        page.evaluate("new Promise(done => requestAnimationFrame(() => setTimeout(done)))")
        return page

    yield visit
    page.goto("about:blank")
    assert faults == []
    assert requests == opened


@pytest.fixture
def show(visit, tmp_path):
    def show(*stories, **options):
        path = tmp_path / "report.html"
        path.write_text(report.page(stories), encoding="utf-8")
        return visit(path, **options)

    return show


@pytest.fixture(scope="module")
def real(browser, tmp_path_factory):
    """A folder with the reports of one chain and of two, and the stories behind them."""
    pytest.importorskip("transformers")
    from integration_tests.conformance import model

    folder = tmp_path_factory.mktemp("report")
    saved = str(folder / "trace.jsonl")
    options = ["--model", str(model.write(folder)), "--seed", "1", "--max-tokens", "24"]
    options += ["--chain", CHAINS[0], "--chain", CHAINS[1], "--trace", saved]
    assert cli.main(["explain", *options, "--html", str(folder / "two.html"), "the cat"]) == 0
    trace = Trace.load(saved)
    options = ["--from", saved, "--request", trace.requests[0], "--html", str(folder / "one.html")]
    assert cli.main(["explain", *options]) == 0
    return folder, [story_of(trace, request) for request in trace.requests]


def record(point, after, shares, piece="a", **fields):
    """Token `n` has `shares[n]`, and token 0 reads `piece`."""
    every = [Candidate(n, "bcd"[n - 1] if n else piece, share) for n, share in enumerate(shares)]
    top = tuple(one for one in every if one.probability is not None)
    others = tuple(one for one in every if one.probability is None)
    plain = LogitsRecord(
        **{
            "request": "r",
            "position": 0,
            "point": point,
            "after": after,
            "ends_chain": bool(point),
        },
        **{"alive": len(top), "entropy": 1, "dropped": 0, "removed_mass": 0, "moved_mass": 0},
        top=top,
        others=others,
    )
    return dataclasses.replace(plain, **fields)


MODEL = record(0, "", [0.4, 0.4, 0.2])
CUT = record(1, "top_k(2)", [0.5, 0.5, None], dropped=1, removed_mass=0.2, moved_mass=0.2)


def story(*records, tokens=(0,), name="r", prompt=""):
    steps = [Step(n, token, "a", "a", list(records)) for n, token in enumerate(tokens)]
    return Story(name, prompt, steps)


def selected(page):
    """The index of the selected token in each text."""
    ids = [box.get_attribute("aria-activedescendant") for box in page.get_by_role("listbox").all()]
    chosen = page.locator(".token[aria-selected=true]").all()
    assert [token.get_attribute("id") for token in chosen] == ids
    return [int(name.split("-")[1]) for name in ids]


def scrolls_sideways(page):
    boxes = page.locator("html, .text, .stages, .summary")
    return boxes.evaluate_all("all => all.some(box => box.scrollWidth > box.clientWidth)")


def assert_share(text, share):
    if 0 < share < 1e-4:
        assert text == "<0.01%"
    else:
        assert float(text.strip(">%")) / 100 == pytest.approx(share, rel=0.006, abs=6e-5)


def assert_bar(shown, share, full):
    text, width = shown
    if share is None:
        assert (text, width) == ("dropped", 0)
    else:
        assert_share(text, share)
        assert width == pytest.approx(share / full, abs=0.02)


def assert_bars(page, step):
    for closed in page.locator(".stage:not([open]) summary").element_handles():
        closed.click()
    cards = page.locator(".stage").evaluate_all(READ_CARDS)
    shares = [{one.token: one.probability for one in candidates(r)} for r in step.records]
    full = max(share or 0 for stage in shares for share in stage.values())
    assert [card["name"] for card in cards] == ["the model", *CHAINS[0].split(" | ")]
    for card, logged, was, now in zip(cards, step.records, [{}, *shares], shares, strict=False):
        assert f"{logged.alive:,} alive" in card["effect"]
        assert ("no change" in card["effect"]) == (bool(was) and not has_changed(logged))
        if logged.dropped:
            assert_share(card["effect"].split("removed ")[1], logged.removed_mass)
        assert {row["token"] for row in card["rows"]} == {n for n in now if now[n] or was.get(n)}
        assert [row["token"] for row in card["rows"] if row["won"]] == [step.token]
        for row in card["rows"]:
            assert_bar(row["now"], now[row["token"]], full)
            if was:
                assert_bar(row["was"], was[row["token"]], full)


def test_bars_equal_the_trace_by_mouse_and_by_keyboard(real, visit):
    folder, (told, _) = real
    page = visit(folder / "one.html")
    assert selected(page) == [0]
    assert_bars(page, told.steps[0])
    page.locator(".token").nth(5).click()
    assert_bars(page, told.steps[5])
    page.get_by_role("listbox").press("ArrowRight")
    assert selected(page) == [6]
    assert_bars(page, told.steps[6])


def test_summary_points_out_an_idle_sampler(real, visit):
    folder, (told, _) = real
    page = visit(folder / "one.html", color_scheme="dark")
    assert page.locator(".notice").all_inner_texts() == ["top_k(50) never changed anything."]
    rows = page.locator(".summary tbody tr").all()
    for row, summary in zip(rows, told.summaries(), strict=True):
        name, changed, _, _, removed, moved = row.locator("th, td").all_inner_texts()
        assert (name, changed) == (summary.samplers, f"{summary.changed} of {summary.steps}")
        assert_share(removed, summary.removed)
        assert_share(moved, summary.moved)


def test_two_chains_stand_side_by_side(real, visit):
    folder, (a, b) = real
    page = visit(folder / "two.html")
    parting = next(x.position for x, y in zip(a.steps, b.steps, strict=False) if x.token != y.token)
    left, right = (text.bounding_box() for text in page.get_by_role("listbox").all())
    assert left["y"] == right["y"]
    assert left["x"] + left["width"] < right["x"]
    marked = page.locator("[data-parting]").evaluate_all("all => all.map(token => token.id)")
    assert marked == [f"t0-{parting}", f"t1-{parting}"]
    page.locator("#t1-9").click()
    assert selected(page) == [9, 9]
    page.get_by_role("button", name=f"position {parting}").click()
    assert selected(page) == [parting, parting]


def test_two_chains_stack_on_a_phone(real, visit):
    page = visit(real[0] / "two.html", screen=PHONE)
    upper, lower = (one.bounding_box() for one in page.locator(".story").all())
    assert upper["y"] + upper["height"] <= lower["y"]
    assert not scrolls_sideways(page)


def test_a_phone_shows_the_token_and_its_bars_together(show):
    page = show(story(MODEL, CUT, tokens=[0] * 600), screen=PHONE)

    def assert_both_in_sight(index):
        token, bars = (page.locator(one).bounding_box() for one in (f"#t0-{index}", ".inspector"))
        assert selected(page) == [index]
        assert 0 <= token["y"] <= bars["y"] - token["height"]
        assert bars["y"] + bars["height"] <= 701

    page.locator("#t0-3").tap()
    page.get_by_role("button", name="Next token").tap()
    assert_both_in_sight(4)
    page.get_by_role("listbox").press("End")
    assert_both_in_sight(599)


def test_keys(show):
    texts = ["a", " b", "\n", "a", " b", "\n"]
    page = show(Story("r", "", [Step(n, 0, t, t, [MODEL, CUT]) for n, t in enumerate(texts)]))
    assert page.locator("main [tabindex]").count() == 1
    moves = [("ArrowLeft", 0), ("ArrowRight", 1), ("ArrowDown", 4), ("ArrowUp", 1), ("End", 5)]
    for key, index in [*moves, ("ArrowRight", 5), ("ArrowLeft", 4), ("Home", 0)]:
        page.get_by_role("listbox").press(key)
        assert selected(page) == [index], key


def test_colours_follow_the_switch(show):
    page = show(story(MODEL, CUT))
    token = page.locator(".token")
    for name, label, shade in ("model", "a, 40%", "20-50"), ("chain", "a, 50%", "50-80"):
        page.get_by_role("radio", name=name).check()
        key = page.locator(".shades").get_by_text(re.compile(shade.replace("-", ".")))
        assert token.get_attribute("aria-label") == label
        assert token.get_attribute("class") == f"token {key.get_attribute('class')}"


def test_plot_selects_and_marks_a_token(show):
    page = show(story(MODEL, CUT, tokens=[0] * 10))
    plot = page.locator(".plot svg")
    assert {"Entropy (nats)", "Tokens alive (log scale)"} <= {
        *plot.locator("text").all_text_contents()
    }
    at = float(plot.locator(".axis text").get_by_text("6", exact=True).get_attribute("x"))
    plot.click(position={"x": at + 3, "y": 50})
    assert selected(page) == [6]
    assert float(plot.locator(".cursor circle").first.get_attribute("cx")) == at


def test_blank_and_partial_tokens_can_be_selected(show):
    parts = [(" ", " ", "␣"), ("\n", "\n", "↵"), ("\t", "\t", "⇥"), ("\u200d", "\u200d", "U+200D")]
    parts += [("<0xE3><0x81>", "", "あ first part"), ("<0x82>", "あ", "あ last part")]
    steps = [Step(n, n, piece, text, []) for n, (piece, text, _) in enumerate(parts)]
    page = show(Story("r", "", steps))
    assert page.get_by_role("listbox").text_content() == " \n\tあ"
    for token, (_, _, label) in zip(page.locator(".token").all(), parts, strict=True):
        assert token.bounding_box()["width"] >= 6
        token.click()
        assert label in page.locator(".outcome .piece").inner_text()


HOSTILE = [
    ("</script><script>console.error(1)</script>", "</script><script>console.error(1)</script>"),
    ("<!--<script>", "<!--<script>"),
    ("<img/src=x>&amp;$data${script}", "<img/src=x>&amp;$data${script}"),
    ("\0\x1b\r\x85\u2028", "⟨U+0000⟩⟨U+001B⟩⟨U+000D⟩⟨U+0085⟩⟨U+2028⟩"),
    ("\u202ea\u2066\ud800", "⟨U+202E⟩a⟨U+2066⟩⟨U+D800⟩"),
    ("w" * 300, "w" * 300),
]


@pytest.mark.parametrize(("text", "shown"), HOSTILE, ids=range(len(HOSTILE)))
def test_text_stays_text(show, text, shown):
    cut = record(1, text, [None, 1.0], text, dropped=1, rules=(Rule(text, text),))
    steps = [Step(0, 1, text, text, [record(0, "", [0.6, 0.4], text), cut])]
    page = show(*[Story(text, text, steps, model=text)] * 3, screen=PHONE)
    assert page.locator(".verdict").text_content().count(shown) == 3
    assert page.locator(".purpose").last.text_content() == shown
    assert page.locator(".story > header bdi").last.text_content() == shown
    places = "#chooser option", "h2 bdi", ".prompt bdi", ".outcome bdi", ".candidate bdi"
    for place in (*places, ".stage summary bdi", ".summary bdi"):
        assert page.locator(place).first.text_content() in (shown, shown[-200:]), place
    page.locator(".prompt summary").click()
    assert page.locator("script, img").count() == 2
    assert page.locator("main").text_content().isprintable()
    assert not scrolls_sideways(page)


OPEN = dataclasses.replace(CUT, ends_chain=False)
DEAD = record(1, "ban()", [None] * 3, dropped=3, removed_mass=1, moved_mass=0.5, entropy=0)
LATE = record(2, "temperature(0)", [1.0, None, None], dropped=1, removed_mass=0.5, moved_mass=0.5)
PARTIAL = {
    "no sequence": (story(MODEL, CUT, tokens=[None]), "does not say which token won", "★"),
    "no logits": (story(), "no record of the logits", "alive"),
    "unlisted winner": (story(MODEL, CUT, tokens=[9]), "not among the recorded", "chain 0%"),
    "model only": (story(MODEL), "model 40%", "chain"),
    "end only": (story(dataclasses.replace(CUT, point=0)), "chain 50%", "model"),
    "samplers follow": (story(MODEL, OPEN), "last logger 50%", "chain"),
    "first lost": (story(CUT, LATE), "first logger 50%", "model"),
    "middle lost": (story(MODEL, LATE), "were lost", "3 → 1"),
    "none alive": (story(MODEL, DEAD), "No token is alive", "no change"),
    "no steps": (story(tokens=[]), "no tokens", "position"),
}


@pytest.mark.parametrize(("told", "said", "unsaid"), PARTIAL.values(), ids=PARTIAL)
def test_partial_traces(show, told, said, unsaid):
    text = show(told).locator("body").inner_text()
    assert said in text
    assert not re.search(f"{unsaid}|NaN|undefined|null|false|Infinity", text)


def test_lost_records_leave_a_gap(show):
    steps = [Step(n, 0, "a", "a", [] if n == 1 else [MODEL, CUT]) for n in range(4)]
    page = show(Story("r", "", steps))
    assert page.locator(".token.shade-unknown").get_attribute("id") == "t0-1"
    assert re.findall("[ML]", page.locator(".line").first.get_attribute("d")) == [*"MML"]


COMPARED = [
    ([0, 0, 1], [0, 0, 2], "The texts part at position 2"),
    ([0, 1], [0, 1], "Both have the same 2 recorded tokens."),
    ([0, None], [0, 1], "Both have the same 1 recorded token, and one has more."),
    ([], [0], "The trace has too few tokens to compare the texts."),
]


@pytest.mark.parametrize(("a", "b", "finding"), COMPARED)
def test_comparison(show, a, b, finding):
    page = show(story(MODEL, CUT, tokens=a), story(MODEL, CUT, tokens=b))
    assert page.locator(".comparison").text_content() == finding


def test_many_requests_are_chosen_from(show):
    page = show(
        *(story(MODEL, CUT, tokens=[0] * n, name=f"r{n}", prompt=f"{n}") for n in (1, 2, 4))
    )
    assert page.locator(".token").count() == 1
    page.locator("select").first.select_option(label="r4")
    assert page.locator(".token").count() == 4
    page.locator("select").last.select_option(label="r2")
    assert page.locator(".token").count() == 6
    assert "The prompts differ." in page.locator(".comparison").inner_text()


def test_no_requests(show):
    assert "no requests" in show().locator("main").inner_text()


def test_two_chains_of_2000_tokens_are_under_5_mb():
    """Harder than real text: each of six samplers moves each of 14 candidates, at every step."""
    random = np.random.default_rng(0)

    def step(position):
        tokens = random.choice(20_000, 14, replace=False).tolist()
        records = []
        for point, shares in enumerate(random.dirichlet([0.5] * 14, 7).tolist()):
            top = tuple(Candidate(n, f" w{n}", p) for n, p in zip(tokens, shares, strict=True))
            figures = dict(zip(["entropy", "removed_mass", "moved_mass"], shares, strict=False))
            counts = {"alive": 49_152, "dropped": 1_000, "position": position}
            records.append(record(point, f"s{point}", [], top=top, **figures, **counts))
        return Step(position, tokens[0], f" w{tokens[0]}", f" w{tokens[0]}", records)

    long = Story("r", "", [step(position) for position in range(2000)])
    assert len(report.page([long, long]).encode()) < 5_000_000


A, B, C = (alphabet.IDS[letter] for letter in "abc")


@pydantic.dataclasses.dataclass(frozen=True)
class Shun(samplers.Sampler):
    """Drop token `n`, for no good reason."""

    n: int

    def lower(self, vocabulary):
        return samplers.Ban([[self.n]]).lower(vocabulary)


def traced(chain, output, folder):
    """Return the story of a saved trace in which the model gives a, b and c 50%, 30% and 20%."""
    row = np.full((1, alphabet.SIZE), -np.inf, np.float32)
    row[0, [A, B, C]] = np.log([0.5, 0.3, 0.2])
    chain = samplers.parse(chain) if isinstance(chain, str) else samplers.Chain(chain)
    logged = samplers.Chain(LogSequence(), LogLogits(), *(one | LogLogits() for one in chain))
    batch = samplers.Batch(alphabet._core())
    batch.add(0, logged, end_tokens=[alphabet.END], name="r", seed=0)
    with tracing() as trace:
        for token in [*output, A]:
            scores = batch.process(row.copy())
            batch.extend(0, [int(scores.argmax()) if token is None else token])
    trace.save(folder / "saved")
    return story_of(Trace.load(folder / "saved"), "r")


XTC = (
    ", whose rule is “Now and then, mask the top choices: all tokens above threshold=0.25 but the "
    "least likely.”"
)
FORCING = 'gave way to a token forced by force("bc") in when(position(stop=1), force("bc")), whose'
VERDICTS = [  # chain, output, how the sentence goes on at the last token, whether that is marked
    ("top_k(2)", [A], "won the draw with a chance of 62.5%.", False),
    ("top_k(1)", [A], "won as the only token left.", False),
    ("top_k(2)", [B], "stayed in with a chance of 62.5%, but lost the draw.", False),
    ("top_k(2)", [C], "lost to a token that the chain had dropped", False),
    (
        "top_k(2) | xtc(1, threshold=0.25)",
        [B],
        f"was dropped at 62.5% by xtc(1, threshold=0.25){XTC}",
        True,
    ),
    (
        "when(position(start=1), top_k(2), otherwise=xtc(1, threshold=0.25))",
        [B],
        "was dropped by xtc(1, threshold=0.25) in "
        f"when(position(start=1), top_k(2), otherwise=xtc(1, threshold=0.25)){XTC}",
        True,
    ),
    ("when(position(0), top_k(2) | xtc(1))", [B], "was dropped by one of top_k(2) | xtc(1),", True),
    ('ban_text(["a"])', [B], 'was dropped by ban_text(["a"]), whose rule is “Forbid strings', True),
    ('ban_text(["a"], True, 1)', [B], "fell to 26.9% under ban_text(", False),  # 1 / (1 + e)
    (
        'scripts(ban=["U+0061-U+0061"])',
        [B],
        'was dropped by scripts(ban=["U+0061-U+0061"]), whose',
        True,
    ),
    (
        'logit_bias({"a": -1}) | temperature(0)',
        [B],
        'fell to 26.9% under logit_bias({"a": -1}) and then was dropped by '
        "temperature(0), whose rule is “Keep only the most likely token.”",
        True,
    ),
    ('xtc(1) | when(position(stop=1), force("bc"))', [B], FORCING, True),
    ('when(position(stop=1), force("bc"))', [B, C], FORCING, True),
    ('xtc(1) | force("a")', [A], 'was also the token forced by force("a"), whose', False),
    (Shun(A), [B], f"was dropped by shun({A}), whose rule is “Drop token n={A}, for no", True),
]


@pytest.mark.parametrize(("chain", "output", "fate", "is_marked"), VERDICTS)
def test_a_sentence_says_what_became_of_the_favourite(
    show, tmp_path, chain, output, fate, is_marked
):
    page = show(traced(chain, output, tmp_path))
    token = page.locator(".token").nth(len(output) - 1)
    token.click()
    assert f"The model\u2019s favourite, a (50%), {fate}" in page.locator(".verdict").text_content()
    line = token.evaluate("token => getComputedStyle(token).borderBottomWidth")
    assert line == ("3px" if is_marked else "0px")


def test_a_watermark_draws_and_drops_nothing(show, tmp_path, monkeypatch):
    monkeypatch.setenv("SAMPLERS_WATERMARK_MAIN", "123456789123456789")
    told = traced('watermark("main")', [B, C, B, A, *[None] * 6], tmp_path)
    page = show(told)
    lost = next(step.position for step in told.steps[4:-1] if step.token != A)
    page.locator(f"#t0-{lost}").click()
    assert 'lost the draw made by watermark("main")' in page.locator(".verdict").inner_text()
    assert page.locator("[data-overruled]").count() == 0


def test_a_trace_without_rules_still_names_the_sampler(show):
    page = show(story(MODEL, record(1, "xtc(1)", [None, 0.7, 0.3], dropped=1), tokens=[1]))
    assert page.locator(".verdict").inner_text().endswith("a (40%), was dropped by xtc(1).")


def test_cards_have_a_purpose_and_headings(show, tmp_path):
    page = show(traced("top_k(2) | top_k(9)", [A], tmp_path))
    assert page.locator(".purpose:visible").all_inner_texts()[1:] == [
        "Keep the k=2 most likely tokens.",
        "Keep the k=9 most likely tokens.",
    ]
    headings = page.locator(".stage[open] thead th").all_inner_texts()
    assert headings == ["Token", "Chance", "Token", "Before", "After"]


def test_a_position_past_the_shorter_text_says_that_it_ended(show):
    page = show(story(MODEL, CUT, tokens=[0] * 2), story(MODEL, CUT, tokens=[0] * 5))
    short = page.locator(".story").first
    for _ in range(3):
        page.keyboard.press("ArrowRight")
    assert page.locator("[aria-selected=true]").get_attribute("id") == "t1-3"
    assert short.locator(".verdict").inner_text() == "This text ended at position 1."
    assert short.locator(".stage, .piece, .cursor *").count() == 0
    for _ in range(2):
        short.get_by_role("button", name="Previous token").click()
    assert selected(page) == [1, 1]


def test_compared_plots_share_both_scales(show):
    wide = dataclasses.replace(MODEL, entropy=7, alive=50_000)
    page = show(story(MODEL, CUT, tokens=[0] * 3), story(wide, CUT, tokens=[0] * 40))
    left, right = (
        plot.locator("text").evaluate_all("all => all.map(text => text.outerHTML)")
        for plot in page.locator(".plot svg").all()
    )
    assert left == right
    assert {"30", "8"} <= {*page.locator(".plot svg").first.locator("text").all_text_contents()}


def test_compared_cards_are_in_view_and_keys_leave_the_page_still(show):
    page = show(*[story(MODEL, CUT, CUT, tokens=[0] * 2000, prompt="p")] * 2)
    for one in page.locator(".story").all():
        assert one.locator(".candidate").first.bounding_box()["y"] < DESKTOP["height"] - 60
    page.evaluate("scrollTo(0, 350)")
    for key in "ArrowRight", "ArrowDown", "ArrowUp", "ArrowLeft", "End":
        page.keyboard.press(key)
        assert page.evaluate("scrollY") == 350, key
    assert selected(page) == [1999, 1999]


def test_arrow_keys_work_on_opening_and_after_a_click_elsewhere(show):
    page = show(story(MODEL, CUT, tokens=[0] * 3))
    page.keyboard.press("ArrowDown")
    assert selected(page) == [2]
    page.locator("h1").click()
    page.keyboard.press("ArrowLeft")
    assert selected(page) == [1]


def test_split_characters_read_as_text(show, tmp_path):
    text = "灯塔👩\u200d🚀❤\ufe0f"
    page = show(traced("top_k(2)", alphabet.encode(text), tmp_path))
    shown = page.locator(".token").all_text_contents()[:-1]
    assert list(filter(None, shown)) == ["灯", "塔", "👩\u200d🚀", "❤\ufe0f"]
    assert page.locator(".text .chip").count() == 1  # the last token, which no logger saw
    for label in "灯 first part", "灯 middle part", "灯 last part":
        assert page.locator(".outcome .piece").inner_text() == label
        page.keyboard.press("ArrowRight")


def test_candidates_that_are_part_of_a_character(show):
    first, second = (record(0, "", [1.0], piece) for piece in ("<0xF0><0x9F>", "<0xAB>"))
    steps = [Step(0, 7, "<0xE7><0x81>", "", [first]), Step(1, 8, "<0xAF>", "灯", [second])]
    page = show(Story("r", "", steps))
    assert page.locator(".candidate .piece").inner_text() == "part of an emoji"
    page.keyboard.press("ArrowRight")
    assert page.locator(".candidate .piece").inner_text() == "火 last part"  # E7 81 AB


def test_dropped_punctuation_is_not_struck_through(show):
    records = record(0, "", [0.6, 0.4], "-"), record(1, "x", [None, 1.0], "-", dropped=1)
    page = show(story(*records, tokens=[1]))
    assert page.locator(".dropped th").inner_text() == "-"
    lines = page.locator(".dropped, .dropped *").evaluate_all(
        "all => all.map(one => getComputedStyle(one).textDecorationLine)"
    )
    assert {*lines} == {"none"}


def test_a_phone_has_a_button_for_each_card(real, visit):
    page = visit(real[0] / "one.html", screen=PHONE)
    buttons = page.get_by_role("navigation").get_by_role("button")
    assert buttons.all_inner_texts() == ["the model", "top_k", "temperature", "top_k"]
    assert buttons.last.bounding_box()["y"] < PHONE["height"] - 30
    buttons.last.tap()
    room, card = (page.locator(one).last.bounding_box() for one in (".stages", ".stage summary"))
    assert room["y"] <= card["y"] <= room["y"] + room["height"] - card["height"]


def test_the_page_names_the_model_and_the_seed(real, visit):
    folder, _ = real
    heading = visit(folder / "one.html").locator(".story > header").inner_text()
    assert re.search(f"model {re.escape(str(folder))}.* · seed 1$", heading)
