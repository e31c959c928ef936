// Numbers, and text that may hold anything.

const UNSEEN = /[\p{Cc}\p{Cf}\p{Cs}\p{Zl}\p{Zp}\p{Default_Ignorable_Code_Point}]/gu;
// Emoji and several scripts are spelled with these, and they cannot reorder text.
const JOINER = /[\u200c\u200d\ufe0e\ufe0f]/;
const EMOJI = /[\p{Extended_Pictographic}\p{Regional_Indicator}]/u;
const MARKS = { " ": "␣", "\n": "↵", "\t": "⇥" };
const COUNT = new Intl.NumberFormat("en", { maximumFractionDigits: 1 });
const COMPACT = new Intl.NumberFormat("en", { notation: "compact" });

function percent(share) {
  if (share > 0 && share < 1e-4) return "<0.01%";
  if (share >= 0.9995 && share < 1) return ">99.9%";
  return `${Number((100 * share).toPrecision(share >= 0.01 ? 3 : 2))}%`;
}

function probability(share) {
  if (share === null) return "not recorded";
  return share === DROPPED ? "dropped" : percent(share);
}

function count(number) {
  return COUNT.format(number);
}

function counted(number, noun) {
  return `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
}

function codePoint(character) {
  return "U+" + character.codePointAt(0).toString(16).toUpperCase().padStart(4, "0");
}

// On one line, with nothing hidden.
function visible(text) {
  return text.replace(UNSEEN, (character, at) => {
    const joinsEmoji = JOINER.test(character) && EMOJI.test(text.slice(Math.max(at - 4, 0), at));
    return joinsEmoji ? character : (MARKS[character] ?? `⟨${codePoint(character)}⟩`);
  });
}

function spelled(piece) {
  return visible(piece).replace(/\p{Zs}/gu, (space) => MARKS[space] ?? `⟨${codePoint(space)}⟩`);
}

function codeLabel(text) {
  return html("bdi", { class: "code", dir: "ltr" }, visible(text));
}

function tokenName({ text, part }) {
  return [spelled(text), part].filter(Boolean).join(" ");
}

function pieceLabel(token) {
  const title = `${spelled(token.piece)} (id ${token.id})`;
  const part = token.part && html("small", {}, token.text ? " " : "", token.part);
  return html("bdi", { class: "code piece", dir: "ltr", title }, spelled(token.text), part);
}

// A docstring has code between backticks.
function ruleText({ summary }) {
  return summary.split("`").map((text, n) => (n % 2 ? codeLabel(text) : visible(text)));
}

// The style sheet draws a mark, so it is not copied with the text.
function mark(kind, label, ...children) {
  return html("span", { class: kind, "data-mark": label }, ...children);
}

// As running text: lines break, and control characters are shown in place of acting.
function prose(text) {
  const nodes = [];
  const hasInk = text.replace(UNSEEN, "") !== "";
  let start = 0;
  for (const { 0: character, index } of text.matchAll(UNSEEN)) {
    if (hasInk && JOINER.test(character)) continue;
    const sign = MARKS[character];
    nodes.push(text.slice(start, index));
    nodes.push(sign ? mark("sign", sign, character) : mark("chip", codePoint(character)));
    start = index + character.length;
  }
  return [...nodes, text.slice(start)].filter((node) => node !== "");
}
