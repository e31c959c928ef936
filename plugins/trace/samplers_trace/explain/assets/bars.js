// The selected token: a card for each sampler, with the candidates before and after it.

function barsView(story, { tag, fullBar, onMove }) {
  const title = html("div", { class: "outcome" });
  const links = html("nav", { "aria-label": "Sampler cards" });
  const body = html("div", { class: "stages" });
  const buttons = [
    stepButton("Previous token", "‹", () => onMove(-1)),
    stepButton("Next token", "›", () => onMove(1)),
  ];
  const attributes = { class: "inspector panel", "aria-label": "The selected token" };
  const element = html("section", attributes, html("header", {}, title, buttons), body, links);

  function select(index, isPastEnd, position) {
    const step = story.steps[index];
    // It never shrinks, or a page that is scrolled down would jump.
    element.style.setProperty("--tallest", `${element.offsetHeight}px`);
    if (!step) {
      refill(title, stepTitle({ position }, tag));
      refill(body, html("p", { class: "verdict" }, absence(story, isPastEnd)));
      refill(links);
      return;
    }
    const sentence = verdict(step);
    refill(title, stepTitle(step, tag), note(outcome(story, step)));
    refill(
      body,
      sentence && html("p", { class: "verdict" }, sentence),
      stageCards(story, step, fullBar(position)),
    );
    const cards = body.querySelectorAll(".stage");
    refill(links, step.stages.map((stage, n) => cardLink(step, stage, cards[n], body)));
    body.scrollTop = 0;
  }

  return { element, select };
}

function absence(story, isPastEnd) {
  const last = story.steps.at(-1);
  if (!isPastEnd) return "The trace has no record of this position.";
  const subject = last.winner ? "This text" : "The trace of this text";
  return `${subject} ended at position ${last.position}.`;
}

// A phone has room for one card at a time, so each has a button.
function cardLink(step, stage, card, scroller) {
  function onclick() {
    card.open = true;
    scroller.scrollTop += card.getBoundingClientRect().top - scroller.getBoundingClientRect().top;
  }
  const name = stage.logger.hasSamplers ? stage.logger.name.split("(")[0] : stage.logger.name;
  const kind = stage === decidingStage(step) && "deciding";
  return html("button", { type: "button", class: kind, onclick }, visible(name));
}

function stepButton(label, arrow, onclick) {
  return html("button", { type: "button", "aria-label": label, onclick }, arrow);
}

function stepTitle(step, tag) {
  const place = html("span", { class: "quiet" }, `position ${step.position}`);
  return html("h3", {}, storyTag(tag), step.winner && pieceLabel(step.winner), " ", place);
}

function storyTag(tag) {
  return tag && html("span", { class: "tag" }, tag);
}

function outcome(story, step) {
  if (!step.winner) return "The trace does not say which token won.";
  if (!step.stages.length) return "The trace has no record of the logits here.";
  const shares = endsOf(story).map((end) => {
    const share = winnerShare(step, stageAt(step, story[end]));
    return `${endName(story, end)} ${probability(share)}`;
  });
  return shares.join(" → ");
}

// One scale for a position, so that bars compare from card to card and from story to story.
function greatestShare(stories, position) {
  const steps = stories.flatMap((story) => story.steps.filter((one) => one.position === position));
  const shares = steps.flatMap((step) => step.stages.flatMap((stage) => stage.shares));
  return shares.reduce((a, b) => Math.max(a, b), 0);
}

function stageCards(story, step, full) {
  if (!step.stages.length) return [];
  const cards = step.stages.map((stage) => stageCard(step, stage, full));
  return [
    html("div", { class: "cards" }, cards),
    ...caveats(story, step).map((text) => note(text)),
    full > 0 && barLegend(step, full),
  ];
}

function caveats(story, step) {
  const last = step.stages.at(-1).logger;
  const isWhole = step.stages.length === story.last.point + 1;
  const isListed = step.candidates.some((token) => token.id === step.winner?.id);
  return [
    step.winner && !isListed && "The winner is not among the recorded candidates.",
    !isWhole && "Some records of this position were lost.",
    !last.isFinal && "More samplers act after the last logger shown.",
  ].filter(Boolean);
}

function barLegend(step, full) {
  return html(
    "p",
    { class: "legend" },
    step.stages.some((stage) => stage.before) && [
      legendKey("before", "before"),
      legendKey("after", "after"),
    ],
    step.winner && html("span", {}, "★ winner"),
    html("span", {}, `Leading candidates only. A full bar is ${percent(full)}.`),
  );
}

function stageCard(step, stage, full) {
  const { logger } = stage;
  const isIdle = !logger.isModel && !stage.changed;
  const name = html("b", {}, logger.hasSamplers ? codeLabel(logger.name) : logger.name);
  const what = [stage.decision, effect(stage)].filter(Boolean).join(" · ");
  const figures = html("span", { class: "effect" }, what);
  const heading = html("summary", {}, name, purposes(stage), figures);
  const rows = shownRows(step, stage).map((row) => candidateRow(row, stage, full));
  const table = [columnHeadings(stage), html("tbody", {}, rows)];
  const kinds = ["stage", isIdle && "idle", stage === decidingStage(step) && "deciding"];
  return html(
    "details",
    { class: kinds.filter(Boolean).join(" "), open: !isIdle && "" },
    heading,
    rows.length > 0 && html("table", { "aria-label": "Candidates" }, table),
    !stage.alive && note("No token is alive."),
  );
}

function purposes({ logger, rules }) {
  if (logger.isModel) return [html("span", { class: "purpose" }, "Before any sampler has acted.")];
  return rules
    .filter((rule) => rule.summary)
    .map((rule) => {
      const name = rule.sampler === logger.name ? [] : [codeLabel(rule.sampler), ": "];
      return html("span", { class: "purpose" }, name, ruleText(rule));
    });
}

function columnHeadings({ before, logger }) {
  const names = ["Token", "", before ? "Before" : "", logger.isModel ? "Chance" : "After"];
  const cells = names.map((name) => (name ? html("th", { scope: "col" }, name) : html("td", {})));
  return html("thead", {}, html("tr", {}, cells));
}

function effect(stage) {
  const alive = `${count(stage.alive)} alive`;
  if (stage.logger.isModel) return `${alive} · entropy ${stage.entropy} nats`;
  if (!stage.changed) return `no change · ${alive}`;
  if (!stage.dropped) return `${alive} · moved ${percent(stage.moved)} of the mass`;
  const change = stage.before
    ? `${count(stage.before.alive)} → ${alive}`
    : `dropped ${count(stage.dropped)} · ${alive}`;
  return `${change} · removed ${percent(stage.removed)}`;
}

// A candidate that an earlier sampler dropped is left out, unless it won.
function shownRows(step, stage) {
  const rows = step.candidates.map((token, n) => ({
    token,
    isWinner: token.id === step.winner?.id,
    before: stage.before?.shares[n] ?? null,
    after: stage.shares[n],
  }));
  const isGone = (row) => row.before === DROPPED && row.after === DROPPED;
  const isUnknown = (row) => row.before === null && row.after === null;
  const rank = (row) => row.after ?? DROPPED;
  return rows
    .filter((row) => row.isWinner || !(isGone(row) || isUnknown(row)))
    .sort((a, b) => rank(b) - rank(a) || b.before - a.before);
}

function candidateRow({ token, isWinner, before, after }, stage, full) {
  const kinds = ["candidate", isWinner && "winner", after === DROPPED && "dropped"];
  const star = isWinner && html("span", { class: "star", role: "img", "aria-label": "winner" });
  const bars = [stage.before && bar("before", before, full), bar("after", after, full)];
  return html(
    "tr",
    { class: kinds.filter(Boolean).join(" "), "data-token": token.id },
    html("th", { scope: "row" }, star, pieceLabel(token)),
    html("td", { class: "bars" }, bars),
    stage.before ? shareCell("was", before) : html("td", { class: "share" }),
    shareCell("now", after),
  );
}

function shareCell(kind, share) {
  const text = share === null ? "?" : probability(share);
  return html("td", { class: `share ${kind}`, title: share === null && "not recorded" }, text);
}

function bar(kind, share, full) {
  const element = html("div", { class: `bar ${kind}` });
  element.style.width = share > 0 ? `max(1px, ${(100 * share) / full}%)` : "0";
  return element;
}
