// Unpacks what report.py packed, and answers questions about it.

const DROPPED = -1; // in place of a probability; null is one that was not recorded
const DATA = JSON.parse(document.getElementById("data").textContent);
const TOKENS = DATA.tokens.map(([id, piece]) => ({ id, piece }));
const LOGGERS = DATA.loggers.map(([point, name, hasSamplers, isFinal]) => {
  return { point, name, hasSamplers, isFinal, isModel: point === 0 && !hasSamplers };
});

// `first` and `last` are the outermost loggers of which the story has any record.
function unpackStory(packed) {
  const steps = packed.steps.map(unpackStep);
  const seen = new Set(steps.flatMap((step) => step.stages.map((stage) => stage.logger)));
  const loggers = [...seen].sort((a, b) => a.point - b.point);
  return { ...packed, steps, first: loggers[0], last: loggers.at(-1) };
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
  for (const [index, alive, entropy, dropped, removed, moved, changed, own, decision] of packed) {
    const logger = LOGGERS[index];
    const previous = stages.at(-1);
    const shares = own || previous.shares;
    // Across a lost record, other samplers have acted too.
    const before = previous?.logger.point === logger.point - 1 ? previous : null;
    const figures = { alive, entropy, dropped, removed, moved, changed };
    stages.push({ logger, before, ...figures, shares, decision });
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
