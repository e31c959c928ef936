// One plain sentence on what became of the favourite: the token that the model ranked first.

const DEMOTED = 0.5; // a sampler that leaves the favourite less of its share than this is named

// The favourite is the first candidate, so its share is the first of each stage.
function favouriteOf(step) {
  return step.stages[0]?.shares[0] > 0 ? step.candidates[0] : null;
}

// The stage that forced the token or dropped the favourite. Forcing overrules what came before.
function decidingStage(step) {
  const forcing = step.stages.find((stage) => stage.isForced);
  if (forcing || !favouriteOf(step)) return forcing;
  return step.stages.find((stage) => stage.shares[0] === DROPPED);
}

// A watermark leaves only the token that it draws, which is a draw and not a cut.
function isDraw(stage) {
  return stage.rules.length === 1 && stage.rules[0].draws;
}

function isFavouriteDropped(step) {
  const stage = decidingStage(step);
  if (!stage || !favouriteOf(step) || isDraw(stage)) return false;
  return step.stages.at(-1).shares[0] === DROPPED;
}

function verdict(step) {
  const favourite = favouriteOf(step);
  if (!favourite) return null;
  const [first, last, stage] = [step.stages[0], step.stages.at(-1), decidingStage(step)];
  const title = first.logger.isModel ? "The model’s favourite" : "The leader at the first logger";
  const subject = [title, ", ", pieceLabel(favourite), ` (${percent(first.shares[0])}), `];
  const hasWon = step.winner?.id === favourite.id;
  if (stage?.isForced) {
    const fate = hasWon ? "was also the token forced by " : "gave way to a token forced by ";
    return [subject, fate, culprit(stage)].flat(Infinity);
  }
  let fate;
  if (step.winner && winnerShare(step, last) === DROPPED) {
    fate = hasWon
      ? "was dropped, but the engine wrote it."
      : "lost to a token that the chain had dropped, so the engine chose by itself.";
  } else if (stage && isDraw(stage)) {
    fate = [demotion(step, stage), "lost the draw made by ", culprit(stage)];
  } else if (stage) {
    const [held, fall] = [stage.before?.shares[0], demotion(step, stage)];
    const isNews = !fall.length && held > 0 && percent(held) !== percent(first.shares[0]);
    fate = [fall, `was dropped ${isNews ? `at ${percent(held)} ` : ""}by `, culprit(stage)];
  } else {
    fate = [demotion(step), survival(step, hasWon)];
  }
  return [subject, fate].flat(Infinity);
}

function survival(step, hasWon) {
  const last = step.stages.at(-1);
  const share = last.shares[0];
  if (!last.logger.isFinal) {
    if (hasWon) return "won.";
    const rest = step.winner ? ", and then a later sampler dropped it or it lost the draw" : "";
    return `was still alive at the last logger${rest}.`;
  }
  if (hasWon && last.alive === 1) return "won as the only token left.";
  const chance = share === null ? "" : ` with a chance of ${percent(share)}`;
  if (!step.winner) return `went into the draw${chance}.`;
  return hasWon ? `won the draw${chance}.` : `stayed in${chance}, but lost the draw.`;
}

// Names the sampler before `end` that cost the favourite most, if it lost the lead or much else.
function demotion(step, end) {
  const kept = (stage) => stage.shares[0] / stage.before.shares[0];
  const leads = (stage) => stage.shares.every((share) => share <= stage.shares[0]);
  const isSetback = (stage) => kept(stage) < DEMOTED || (leads(stage.before) && !leads(stage));
  const [worst] = step.stages
    .slice(0, end && step.stages.indexOf(end))
    .filter((stage) => stage.before?.shares[0] > 0 && stage.shares[0] !== null && isSetback(stage))
    .sort((a, b) => kept(a) - kept(b));
  if (!worst) return [];
  return [`fell to ${percent(worst.shares[0])} under `, codeLabel(worst.logger.name), " and then "];
}

// Who acted and by what rule, to the end of the sentence.
function culprit({ logger, rules, before, isForced }) {
  const name = codeLabel(logger.name);
  if (!before && !isForced) return [name, " or by a sampler whose record was lost."];
  if (rules.length > 1) {
    const names = codeLabel(rules.map((rule) => rule.sampler).join(" | "));
    return ["one of ", names, ", which have no logger between them."];
  }
  const [rule] = rules;
  const who = rule && rule.sampler !== logger.name ? [codeLabel(rule.sampler), " in ", name] : name;
  if (!rule?.summary) return [who, "."];
  return [who, ", whose rule is “", ruleText(rule), "”"];
}
