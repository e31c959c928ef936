// Puts the page together: one story, two side by side, or a choice among many.

let colouredBy = "last";

function show(numbers) {
  const stories = numbers.map((number) => unpackStory(DATA.stories[number]));
  const common = stories.length === 2 ? commonStart(...stories) : null;
  const parting = common?.parts ? common.length : null;
  const fullBar = (position) => greatestShare(stories, position);
  const recorded = stories.flatMap((story) => story.steps.map((step) => step.position));
  const positions = [...new Set(recorded)].sort((a, b) => a - b);
  const shared = { parting, fullBar, positions, move, measures: plotMeasures(stories) };
  let selected = null;
  const views = stories.map((story, n) => {
    const onSelect = (index) => story.steps[index] && selectPosition(story.steps[index].position);
    return storyView(story, { ...shared, id: `t${n}`, tag: common && "AB"[n], onSelect });
  });

  function selectPosition(position) {
    selected = position;
    stories.forEach(({ steps }, n) => {
      const index = steps.findIndex((step) => step.position === position);
      views[n].select(index, position > steps.at(-1)?.position, position);
    });
  }

  function move(by) {
    selectPosition(positions[positions.indexOf(selected) + by] ?? selected);
  }

  // Left and right work wherever the focus is, except in a control that has its own use for them.
  document.onkeydown = (event) => {
    const by = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
    const isTaken = event.altKey || event.ctrlKey || event.metaKey;
    if (!by || isTaken || event.target.matches("input, select")) return;
    event.preventDefault();
    (views.find((view) => view.element.contains(event.target)) ?? views[0])?.move(by);
  };

  function colour(end) {
    colouredBy = end;
    for (const view of views) view.colour(end);
    refill(document.getElementById("colouring").lastChild, legendOf(stories));
  }

  refill(
    document.getElementById("report"),
    !stories.length && note("The trace has no requests."),
    common && comparison(stories, common, selectPosition),
    html("div", { class: common ? "pair" : "single" }, views.map((view) => view.element)),
  );
  refill(document.getElementById("colouring"), colourSwitch(stories, colour), html("div", {}));
  colour(colouredBy);
  selectPosition(positions[0]);
}

function storyView(story, given) {
  const inSight = (action) => (argument) => {
    action(argument);
    if (text) uncover(text.element.querySelector("[aria-selected=true], .ending"), bars.element);
  };
  const options = { ...given, onSelect: inSight(given.onSelect), onMove: inSight(given.move) };
  const text = story.steps.length ? textView(story, options) : null;
  const plot = story.first ? plotView(story, options) : null;
  const bars = text && barsView(story, options);
  const reading = html(
    "div",
    { class: "reading panel" },
    promptElement(story),
    text?.element ?? note("The trace has no tokens for this request."),
    text && note(readingHint(story), overruledKey(story)),
  );
  const element = html(
    "article",
    { class: "story" },
    storyHeading(story, options.tag),
    reading,
    plot?.element,
    bars?.element,
    summaryElement(story),
  );
  return {
    element,
    move: options.onMove,
    select: (...place) => [text, plot, bars].forEach((view) => view?.select(...place)),
    colour: (end) => text?.colour(end),
  };
}

// On a narrow screen the bars lie over the foot of the page.
function uncover(token, bars) {
  if (!token || getComputedStyle(bars).position !== "sticky") return;
  const covered = token.getBoundingClientRect().bottom + 8 - bars.getBoundingClientRect().top;
  if (covered > 0) scrollBy(0, covered);
}

function storyHeading(story, tag) {
  const chain = story.chain ? codeLabel(story.chain) : "No samplers recorded";
  const isOpen = story.last && !story.last.isFinal;
  return html(
    "header",
    {},
    html("h2", {}, storyTag(tag), chain),
    note(
      ["Request ", codeLabel(story.name), ` · ${counted(story.steps.length, "step")}`],
      story.model ? [" · model ", codeLabel(story.model)] : null,
      story.seed ? ` · seed ${story.seed}` : null,
      isOpen && " · more samplers act after the last logger",
    ),
  );
}

function promptElement({ prompt }) {
  if (!prompt) return null;
  const ending = html("bdi", {}, visible([...prompt].slice(-200).join("")));
  const summary = html("summary", {}, html("b", {}, "Prompt"), html("span", {}, ending));
  return html("details", { class: "prompt" }, summary, html("div", {}, prose(prompt)));
}

function readingHint(story) {
  if (!story.steps.some((step) => step.winner)) {
    return "The trace does not say which tokens won; log_sequence() records them.";
  }
  if (!story.first) return "The trace has no probabilities; log_logits() records them.";
  return "Select a token, or move with the arrow keys.";
}

function overruledKey(story) {
  if (!story.steps.some(isFavouriteDropped)) return null;
  return [" ", html("span", { class: "overruled" }, "Underlined"), ": the favourite was dropped."];
}

function comparison([a, b], { length, parts, isAll }, selectPosition) {
  const prompts = a.prompt && b.prompt && a.prompt !== b.prompt && "The prompts differ. ";
  const onclick = () => selectPosition(length);
  let finding = "The trace has too few tokens to compare the texts.";
  if (parts) {
    const button = html("button", { type: "button", onclick }, `position ${length}`);
    finding = [legendKey("parting", "The texts part at"), " ", button];
  } else if (length) {
    const shared = counted(length, "recorded token");
    finding = `Both have the same ${shared}${isAll ? "" : ", and one has more"}.`;
  }
  return html("p", { class: "comparison" }, prompts, finding);
}

function colourSwitch(stories, colour) {
  const recorded = stories.filter((story) => story.first);
  if (!recorded.length) return null;
  const nameOf = (end) => {
    const names = new Set(recorded.map((story) => endName(story, end)));
    return names.size === 1 ? [...names][0] : `${end} logger`;
  };
  if (recorded.every((story) => story.first === story.last)) {
    return html("span", { class: "quiet" }, `Winner’s probability (${nameOf("last")})`);
  }
  const choices = ["first", "last"].map((end) => {
    const attributes = { type: "radio", name: "end", checked: end === colouredBy && "" };
    const input = html("input", { ...attributes, onchange: () => colour(end) });
    return html("label", {}, input, nameOf(end));
  });
  const title = html("span", { class: "quiet", id: "switch-title" }, "Winner’s probability");
  const attributes = { class: "switch", role: "radiogroup", "aria-labelledby": title.id };
  return [title, html("div", attributes, choices)];
}

function legendOf(stories) {
  const hasUnknown = document.querySelector(".token.shade-unknown") !== null;
  return stories.some((story) => story.first) && shadeLegend(hasUnknown);
}

function chooser() {
  const options = () => DATA.stories.map(({ name }, n) => new Option(visible(name), n));
  const one = html("select", { onchange }, options());
  const other = html("select", { onchange }, new Option("none", ""), options());

  function onchange() {
    show([...new Set([one.value, other.value])].filter(Boolean).map(Number));
  }

  return [html("label", {}, "Request", one), html("label", {}, "Compare with", other)];
}

if (DATA.stories.length > 2) {
  refill(document.getElementById("chooser"), chooser());
  show([0]);
} else {
  show([...DATA.stories.keys()]);
}
document.querySelector(".text")?.focus({ preventScroll: true });
