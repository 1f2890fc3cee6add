// Quality against cost: a fitted router's curve, random mixing, each model alone, and two settings.

import { h } from "../ui/dom.js";
import { percent } from "../ui/format.js";

// Points further out are left off, or one very dear model would squeeze the curve into a corner.
const MOST_COST = 1.5;
const LEGEND = {
  learned: "This router",
  random: "Random mixing",
  model: "One model alone",
  present: "Present setting",
  turned: "On the dial",
};

/** Pressing or dragging on it calls `turn` with the position that is nearest in cost. */
export function curve({ positions, report }, present, turned, turn) {
  const reach = Math.max(1, ...positions.map((it) => it.cost));
  const isShown = ({ cost }) => cost <= Math.max(reach, MOST_COST);
  const [learned, random] = [report.curves.learned, report.curves.random].map((it) => it.filter(isShown));
  const points = [...learned, ...random, ...positions];
  const qualities = points.map((it) => it.quality);
  const right = Math.max(reach, ...points.map((it) => it.cost));
  const low = Math.floor(Math.min(...qualities, 0.99) * 20) / 20;
  const high = Math.ceil(Math.max(...qualities, 1) * 50 - 1e-6) / 50;
  const x = (cost) => (100 * cost) / right;
  const y = (quality) => (100 * (high - quality)) / (high - low);
  const line = (name, along) =>
    h("path", { class: name, d: `M${along.map((it) => `${x(it.cost)},${y(it.quality)}`).join("L")}` });
  const dot = (name, { cost, quality }, title) =>
    h("i.dot", { class: name, title, style: { left: `${x(cost)}%`, top: `${y(quality)}%` } });
  const alone = report.models.filter(({ point }) => point.cost <= right + 1e-6 && point.quality >= low);
  const ticks = (side, place, values) =>
    values.map((it) => h("small", { class: side, style: { [side]: `${place(it)}%` } }, percent(it)));

  function follow({ currentTarget, clientX, buttons }) {
    if (buttons !== 1) return;
    const box = currentTarget.getBoundingClientRect();
    const distance = ({ cost }) => Math.abs(box.left + (x(cost) * box.width) / 100 - clientX);
    turn(positions.reduce((best, it) => (distance(it) < distance(best) ? it : best), turned));
  }

  const label = `Quality against cost. The present setting has ${percent(present.quality, 1)} of the quality of ${report.best_model} at ${percent(present.cost)} of its cost.`;
  return h(
    "div.curve",
    h("small", `Quality, as a share of that of ${report.best_model}`),
    h(
      "div.plane",
      { role: "img", "aria-label": label, onpointerdown: follow, onpointermove: follow },
      h(
        "svg",
        { viewBox: "0 0 100 100", preserveAspectRatio: "none", "aria-hidden": "true" },
        h("path.best", { d: `M0,${y(1)}H100M${x(1)},0V100` }),
        line("random", random),
        line("learned", learned),
      ),
      ticks("top", y, [low, (low + 1) / 2, 1].map((it) => Math.round(it * 100) / 100)),
      ticks("left", x, [0, 0.25, 0.5, 0.75, 1]),
      alone.map((it) => dot("model", it.point, it.name)),
      dot("present", present),
      dot("turned", turned),
    ),
    h(
      "small.across",
      report.cost_counts_calls
        ? `Share of calls to ${report.best_model}, as no model has a cost`
        : `Cost, as a share of that of ${report.best_model}`,
    ),
    h(
      "div.keys",
      Object.entries(LEGEND).map(([name, text]) => h("small", h("i.dot", { class: name }), text)),
    ),
  );
}
