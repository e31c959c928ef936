// What each sampler did over the whole text.

const SUMMARY_COLUMNS = [
  ["Changed", "Steps in which it changed anything", (one) => `${one.changed} of ${one.steps}`],
  ["New leader", "Steps in which it put another token first", (one) => count(one.overruled)],
  ["Mean alive", "Tokens alive after it", (one) => count(one.alive)],
  ["Mean removed", "Probability of the tokens that it dropped", (one) => percent(one.removed)],
  ["Mean moved", "Probability that passed between tokens", (one) => percent(one.moved)],
];

function summaryElement({ summaries }) {
  const content = summaries.length
    ? [summaryTable(summaries), ...summaries.filter((one) => !one.changed).map(idleNotice)]
    : note("The trace has no record from a log_logits() that follows a sampler.");
  return html("section", { class: "summary panel" }, html("h3", {}, "Summary"), content);
}

function summaryTable(summaries) {
  const heads = SUMMARY_COLUMNS.map(([name, title]) => html("th", { scope: "col", title }, name));
  const head = html("tr", {}, html("th", { scope: "col" }, "Sampler"), heads);
  return html("table", {}, html("thead", {}, head), html("tbody", {}, summaries.map(summaryRow)));
}

function summaryRow(summary) {
  const cells = SUMMARY_COLUMNS.map(([, , figure]) => html("td", {}, figure(summary)));
  return html("tr", {}, html("th", { scope: "row" }, codeLabel(summary.samplers)), cells);
}

function idleNotice(summary) {
  return html("p", { class: "notice" }, codeLabel(summary.samplers), " never changed anything.");
}
