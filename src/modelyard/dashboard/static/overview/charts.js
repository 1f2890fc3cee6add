import { h } from "../ui/dom.js";
import { compact, count, duration, money, shortTime, stepTime, sum } from "../ui/format.js";

const [WIDTH, HEIGHT] = [600, 100];

function bars(values, x, y) {
  const half = (WIDTH / values.length) * 0.36;
  const bar = (value, index) =>
    value ? `M${x(index) - half} ${HEIGHT}V${Math.min(y(value), HEIGHT - 2)}h${2 * half}V${HEIGHT}z` : "";
  return h("path.bars", { d: values.map(bar).join("") });
}

/** A quiet step has no value, and breaks the line. */
function line(values, x, y) {
  const runs = [];
  values.forEach((value, index) => {
    if (value == null) return;
    if (values[index - 1] == null) runs.push([]);
    runs.at(-1).push([x(index), y(value)]);
  });
  const stroke = (run) => (run.length > 1 ? `M${run.join("L")}` : `M${run[0]}m-4 0h8`);
  const area = (run) => `M${run[0][0]} ${HEIGHT}L${run.join("L")}V${HEIGHT}z`;
  return [h("path.area", { d: runs.map(area).join("") }), h("path.stroke", { d: runs.map(stroke).join("") })];
}

function measures(points) {
  const currencies = [...new Set(points.flatMap((it) => Object.keys(it.cost)))].sort();
  const cost = (currency) => ({
    title: currencies.length > 1 ? `Cost in ${currency}` : "Cost",
    tone: "violet",
    adds: true,
    pick: (it) => it.cost[currency] ?? 0,
    format: (amount) => money(amount, currency),
  });
  return [
    { title: "Requests", tone: "accent", adds: true, pick: (it) => it.requests, format: count },
    {
      title: "Time to first token",
      tone: "info",
      pick: (it) => it.first_token_ms,
      format: (ms) => duration(ms && ms / 1000),
    },
    { title: "Tokens per second", tone: "good", pick: (it) => it.tokens_per_second, format: compact },
    { title: "Errors", tone: "bad", adds: true, pick: (it) => it.errors, format: count },
    ...(currencies.length ? currencies : ["USD"]).map(cost),
  ];
}

/** Pointing at a step, or walking there with the arrow keys, shows that step in every chart. */
export function charts(redraw) {
  let pointed = null;

  function chart({ title, tone, adds, pick, format }, { data: points, step_seconds }) {
    const values = points.map(pick);
    const most = Math.max(...values);
    const x = (index) => ((index + 0.5) * WIDTH) / points.length;
    const y = (value) => HEIGHT - (value / (most || 1)) * HEIGHT * 0.92;
    const point = (index) =>
      redraw((pointed = index === null ? null : Math.max(0, Math.min(index, points.length - 1))));
    const onpointermove = ({ clientX, currentTarget }) => {
      const { left, width } = currentTarget.getBoundingClientRect();
      point(Math.floor(((clientX - left) / width) * points.length));
    };
    const onkeydown = ({ key }) =>
      key.match(/Arrow(Left|Right)/) && point((pointed ?? points.length) + (key === "ArrowLeft" ? -1 : 1));
    const whole = adds ? [sum(points, pick), "in all"] : [values.findLast((it) => it != null), "latest"];
    const [figure, when] = points[pointed] ? [values[pointed], stepTime(points[pointed].at, step_seconds)] : whole;
    const properties = {
      viewBox: `0 0 ${WIDTH} ${HEIGHT}`,
      preserveAspectRatio: "none",
      role: "img",
      "aria-label": `${title} over time`,
      tabindex: 0,
    };
    return h(
      "section.card.chart",
      { class: tone },
      h("h2", title),
      h("div.figure", h("b", format(figure)), h("small", when)),
      h(
        "svg.plot",
        {
          ...properties,
          onpointermove,
          onkeydown,
          onpointerleave: () => point(null),
          onblur: () => point(null),
        },
        (adds ? bars : line)(values, x, y),
        points[pointed] && h("line", { x1: x(pointed), x2: x(pointed), y2: HEIGHT }),
      ),
      h(
        "div.axis",
        h("span", shortTime(points[0].at, step_seconds)),
        h("span", most > 0 && `peak ${format(most)}`),
        h("span", "now"),
      ),
    );
  }

  return (series) =>
    h(
      "div.charts",
      measures(series.data).map((measure) => chart(measure, series)),
    );
}
