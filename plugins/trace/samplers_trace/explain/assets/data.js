// Unpacks what report.py packed, and answers questions about it.

const DROPPED = -1; // in place of a probability; null is one that was not recorded
const DATA = JSON.parse(document.getElementById("data").textContent);
// A token with part of a character has the `text` that it belongs to, and says which `part` it is.
const TOKENS = DATA.tokens.map(([id, piece, text = piece, part]) => ({ id, piece, text, part }));
const LOGGERS = DATA.loggers.map(([point, name, hasSamplers, isFinal, acting]) => {
  const rules = acting.map(([sampler, summary, draws]) => ({ sampler, summary, draws }));
  return { point, name, hasSamplers, isFinal, rules, isModel: point === 0 && !hasSamplers };
});

// `first` and `last` are the outermost loggers of which the story has any record.
function unpackStory(packed) {
  const steps = packed.steps.map(unpackStep);
  const seen = new Set(steps.flatMap((step) => step.stages.map((stage) => stage.logger)));
  const loggers = [...seen].sort((a, b) => a.point - b.point);
  // A logger is listed once for each branch of a `when` before it.
  const [first, last] = [loggers[0], loggers.find((one) => one.point === loggers.at(-1).point)];
  return { ...packed, steps, first, last };
}

function unpackStep([position, token, text, candidates, stages]) {
  const winner = TOKENS[token] ?? null;
  return {
    position,
    winner,
    text: text ?? winner?.piece ?? "",
    candidates: candidates.map((index) => TOKENS[index]),
    stages: unpackStages(stages),
  };
}

function unpackStages(packed) {
  const stages = [];
  for (const [index, alive, entropy, dropped, removed, moved, changed, own, ...rest] of packed) {
    const [decision, isForced] = rest;
    const logger = LOGGERS[index];
    const previous = stages.at(-1);
    const shares = own || previous.shares;
    // Across a lost record, other samplers have acted too.
    const before = previous?.logger.point === logger.point - 1 ? previous : null;
    const figures = { alive, entropy, dropped, removed, moved, changed };
    stages.push({ logger, before, ...figures, shares, decision, isForced, rules: logger.rules });
  }
  return stages;
}

function stageAt(step, logger) {
  return step.stages.find((stage) => stage.logger.point === logger?.point);
}

function winnerShare(step, stage) {
  const row = step.candidates.findIndex((token) => token.id === step.winner?.id);
  return stage?.shares[row] ?? null;
}

// `end` is "first" or "last". A logger speaks for the model or the chain only from their ends.
function endName(story, end) {
  const logger = story[end];
  const isAlone = story.first === story.last;
  if (logger.isModel && (end === "first" || isAlone)) return "model";
  if (logger.isFinal && (end === "last" || isAlone)) return "chain";
  return isAlone ? "logger" : `${end} logger`;
}

function endsOf(story) {
  if (!story.first) return [];
  return story.first === story.last ? ["last"] : ["first", "last"];
}

// How many tokens two stories are known to share, and whether the next are known to differ.
function commonStart(a, b) {
  const [x, y] = [a, b].map((story) => story.steps.map((step) => step.winner));
  let length = 0;
  while (x[length] && x[length].id === y[length]?.id) length++;
  return { length, parts: Boolean(x[length] && y[length]), isAll: !x[length] && !y[length] };
}
