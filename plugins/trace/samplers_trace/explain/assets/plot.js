// Entropy and tokens alive along the text: two panels over one axis of positions.

const PLOT = { left: 40, right: 10, title: 22, panel: 68, gap: 14, axis: 36 };
const PANEL_PITCH = PLOT.title + PLOT.panel + PLOT.gap;
const PLOT_BOTTOM = 2 * PANEL_PITCH - PLOT.gap;

// Stories that are shown together share these, so that their plots compare.
function plotMeasures(stories) {
  const stages = stories.flatMap((story) => story.steps.flatMap((step) => step.stages));
  const most = (name) => stages.reduce((high, stage) => Math.max(high, stage[name]), 0);
  const nats = 2 * Math.max(1, Math.ceil(most("entropy") / 2));
  const decades = Math.max(2, Math.ceil(Math.log10(most("alive"))));
  const entropy = {
    title: "Entropy (nats)",
    ticks: [0, nats / 2, nats],
    of: (stage) => stage.entropy,
    height: (value) => value / nats,
  };
  const alive = {
    title: "Tokens alive (log scale)",
    ticks: Array.from({ length: Math.floor(decades / 2) + 1 }, (_, n) => 100 ** n),
    of: (stage) => stage.alive,
    height: (value) => Math.log10(value) / decades,
  };
  return [entropy, alive];
}

function plotView(story, { measures, positions, parting, onSelect }) {
  const { steps } = story;
  const label = "Entropy and tokens alive along the text";
  const attributes = { role: "img", "aria-label": label, height: PLOT_BOTTOM + PLOT.axis };
  const cursor = svg("g", { class: "cursor" });
  const canvas = svg("svg", { ...attributes, onclick });
  const keys = endsOf(story).map((end) => legendKey(`line-${end}`, endName(story, end)));
  const legend = html("p", { class: "legend" }, keys);
  const element = html("div", { class: "plot panel" }, legend, canvas);
  let x = null;
  let selected = 0;

  function onclick(event) {
    const at = event.clientX - canvas.getBoundingClientRect().left;
    const distance = (n) => Math.abs(x(steps[n].position) - at);
    onSelect(steps.reduce((best, _, n) => (distance(n) < distance(best) ? n : best), 0));
  }

  function draw() {
    const { width } = canvas.getBoundingClientRect();
    if (!width) return;
    x = positionScale(positions, width);
    const panels = measures.map((measure, n) => plotPanel(story, measure, n, x, width));
    const parted = parting !== null && upright("parting", x(steps[parting].position));
    refill(canvas, panels, positionAxis(positions, x, width), parted, cursor);
    select(selected);
  }

  function select(index) {
    selected = index;
    if (x) refill(cursor, index >= 0 && cursorMarks(story, steps[index], measures, x));
  }

  new ResizeObserver(draw).observe(element);
  return { element, select };
}

function positionScale(positions, width) {
  const [low, high] = [positions[0] - 0.5, positions.at(-1) + 0.5];
  const span = width - PLOT.left - PLOT.right;
  return (position) => PLOT.left + ((position - low) / (high - low)) * span;
}

function valueScale(measure, panel) {
  return (value) => panel * PANEL_PITCH + PLOT.title + (1 - measure.height(value)) * PLOT.panel;
}

// Not finite without a record, or for no live token on the log scale.
function heightAt(step, logger, measure, y) {
  const stage = stageAt(step, logger);
  return stage ? y(measure.of(stage)) : NaN;
}

function plotPanel(story, measure, panel, x, width) {
  const y = valueScale(measure, panel);
  const title = svg("text", { class: "title", x: 0, y: panel * PANEL_PITCH + 11 }, measure.title);
  const grid = measure.ticks.flatMap((tick) => [
    svg("path", { class: "grid", d: `M${PLOT.left} ${y(tick)}H${width - PLOT.right}` }),
    svg("text", { class: "value", x: PLOT.left - 6, y: y(tick) + 4 }, COMPACT.format(tick)),
  ]);
  const lines = endsOf(story).map((end) => {
    const d = linePath(story.steps, x, (step) => heightAt(step, story[end], measure, y));
    return svg("path", { class: `line line-${end}`, d });
  });
  return svg("g", { class: story.steps.length > width / 2 && "dense" }, title, grid, lines);
}

// The line breaks where records are missing, and a lone point is drawn as a dot.
function linePath(steps, x, yOf) {
  let path = "";
  let previous = null;
  for (const step of steps) {
    const y = yOf(step);
    if (!Number.isFinite(y)) continue;
    const point = `${x(step.position).toFixed(1)} ${y.toFixed(1)}`;
    path += previous === step.position - 1 ? `L${point}` : `M${point}h0`;
    previous = step.position;
  }
  return path;
}

function positionAxis(positions, x, width) {
  const [low, high] = [positions[0], positions.at(-1)];
  const pitch = roundedUp((high - low) / Math.max(width / 70, 1));
  const first = Math.ceil(low / pitch);
  const length = Math.floor(high / pitch) - first + 1;
  const ticks = Array.from({ length }, (_, n) => (first + n) * pitch);
  const middle = (PLOT.left + width - PLOT.right) / 2;
  return svg(
    "g",
    { class: "axis" },
    ticks.map((tick) => svg("text", { x: x(tick), y: PLOT_BOTTOM + 16 }, count(tick))),
    svg("text", { x: middle, y: PLOT_BOTTOM + 32 }, "Position in the output"),
  );
}

// To 1, 2, 5, 10, 20, ...
function roundedUp(value) {
  const unit = 10 ** Math.floor(Math.log10(Math.max(value, 1)));
  return [1, 2, 5, 10].map((factor) => factor * unit).find((round) => round >= value);
}

function upright(kind, at) {
  const parts = [0, 1].map((panel) => `M${at} ${panel * PANEL_PITCH + PLOT.title}v${PLOT.panel}`);
  return svg("path", { class: kind, d: parts.join("") });
}

function cursorMarks(story, step, measures, x) {
  const cx = x(step.position);
  const dots = measures.flatMap((measure, panel) =>
    endsOf(story).map((end) => {
      const cy = heightAt(step, story[end], measure, valueScale(measure, panel));
      return Number.isFinite(cy) && svg("circle", { class: `line-${end}`, cx, cy, r: 3.5 });
    }),
  );
  return [upright("rule", cx), ...dots];
}
