// The generated text: a list box whose options are its tokens.

// The least probability of each shade. They differ in lightness, so no hue has to be told apart.
const SHADES = [
  [0.8, "≥80%"],
  [0.5, "50–80"],
  [0.2, "20–50"],
  [0.05, "5–20"],
  [-Infinity, "<5%"],
];
const WORD = /^ \S{1,16}$/;

function shadeOf(share) {
  return share === null ? "shade-unknown" : `shade-${SHADES.findIndex(([low]) => share >= low)}`;
}

function shadeLegend(hasUnknown) {
  const keys = SHADES.map(([, label], n) => html("span", { class: `shade-${n}` }, label));
  const unknown = hasUnknown && html("span", { class: "shade-unknown" }, "unknown");
  return html("div", { class: "shades", role: "group", "aria-label": "Legend" }, keys, unknown);
}

function textView(story, { id, parting, onSelect }) {
  const texts = withWholeEmoji(story.steps.map((step) => step.text));
  const tokens = story.steps.map((step, n) =>
    tokenElement(step, texts[n], `${id}-${n}`, n === parting),
  );
  const ending = mark("ending", "end");
  const attributes = {
    class: "text",
    role: "listbox",
    tabindex: 0,
    "aria-orientation": "horizontal",
    "aria-label": `Tokens of ${visible(story.name)}`,
  };
  const element = html("div", { ...attributes, onclick, onkeydown }, withBreaks(story, tokens));
  let selected = 0;

  function onclick(event) {
    const index = tokens.indexOf(event.target.closest(".token"));
    if (index >= 0) onSelect(index);
  }

  function onkeydown(event) {
    if (event.altKey || event.ctrlKey || event.metaKey) return;
    const index = indexAfterKey(event.key, tokens, selected);
    if (index === undefined) return;
    event.preventDefault();
    onSelect(index);
  }

  // An index of -1 is a position that only the other text has.
  function select(index, isPastEnd) {
    tokens[selected].setAttribute("aria-selected", "false");
    ending.remove();
    element.removeAttribute("aria-activedescendant");
    if (index >= 0) {
      selected = index;
      tokens[index].setAttribute("aria-selected", "true");
      element.setAttribute("aria-activedescendant", tokens[index].id);
      revealWithin(element, tokens[index]);
    } else if (isPastEnd) {
      element.append(ending);
      revealWithin(element, ending);
    }
  }

  function colour(end) {
    story.steps.forEach((step, n) => {
      const share = winnerShare(step, stageAt(step, story[end]));
      const name = step.winner ? tokenName(step.winner) : "unknown token";
      const dropped = isFavouriteDropped(step) && "favourite dropped";
      const parts = n === parting && "the texts part";
      const label = [name, probability(share), dropped, parts].filter(Boolean).join(", ");
      tokens[n].className = `token ${shadeOf(share)}`;
      tokens[n].setAttribute("aria-label", label);
    });
  }

  return { element, select, colour };
}

// A line breaks before a word's leading space, so that its token stays in one piece.
function withBreaks(story, tokens) {
  return tokens.flatMap((token, n) =>
    WORD.test(story.steps[n].text) ? [html("wbr", {}), token] : token,
  );
}

// An emoji may span tokens. Its last one shows all of it, or it would fall apart into several.
function withWholeEmoji(texts) {
  if (!Intl.Segmenter) return texts;
  const segmenter = new Intl.Segmenter();
  const length = (text) => [...segmenter.segment(text)].length;
  const joined = [...texts];
  let last = null;
  texts.forEach((text, n) => {
    if (!text) return;
    const before = joined[last] ?? "";
    if (EMOJI.test(before) && length(before + text) < length(before) + length(text)) {
      [joined[last], joined[n]] = ["", before + text];
    }
    last = n;
  });
  return joined;
}

function tokenElement(step, text, id, isParting) {
  const attributes = { id, role: "option", "aria-selected": "false" };
  const isOverruled = isFavouriteDropped(step);
  const marks = { "data-parting": isParting && "", "data-overruled": isOverruled && "" };
  return html("span", { ...attributes, ...marks }, tokenContent(step.winner, text));
}

function tokenContent(winner, text) {
  if (!winner) return mark("chip", "?");
  if (!text) return winner.piece ? html("span", { class: "sliver" }) : mark("chip", "∅");
  if (/^\p{Zs}+$/u.test(text)) return html("span", { class: "blank" }, text);
  if (/^\p{M}+$/u.test(text)) return html("span", { class: "accent" }, prose(text));
  return WORD.test(text) ? html("span", { class: "word" }, prose(text)) : prose(text);
}

function indexAfterKey(key, tokens, index) {
  const moves = {
    ArrowUp: () => onNextLine(tokens, index, -1),
    ArrowDown: () => onNextLine(tokens, index, 1),
    Home: () => 0,
    End: () => tokens.length - 1,
  };
  return moves[key]?.();
}

// The nearest token on the line above or below; without such a line, the first or last token.
function onNextLine(tokens, index, direction) {
  const boxOf = (n) => [...tokens[n].getClientRects()].findLast((box) => box.width > 0);
  const from = boxOf(index) ?? tokens[index].getBoundingClientRect();
  const isPast = (box, line) => direction * (box.top - line.top) > line.height / 2;
  let best = null;
  for (let n = index + direction; tokens[n]; n += direction) {
    const box = boxOf(n);
    if (!box || !isPast(box, from)) continue;
    if (best && isPast(box, best.box)) break;
    const distance = Math.abs(box.left + box.right - from.left - from.right);
    if (!best || distance < best.distance) best = { n, box, distance };
  }
  return best?.n ?? (direction > 0 ? tokens.length - 1 : 0);
}

// Unlike scrollIntoView, this leaves the page where it is.
function revealWithin(scroller, element) {
  const [outer, inner] = [scroller, element].map((one) => one.getBoundingClientRect());
  if (inner.top < outer.top || inner.bottom > outer.bottom) {
    scroller.scrollTop += inner.top - outer.top - outer.height / 3;
  }
}
