// A card for each fitted router, with its curve and a dial. Turning the dial changes nothing until it is applied.

import { get, getIfAllowed } from "../api.js";
import { review } from "../models/review.js";
import { h } from "../ui/dom.js";
import { count, money, percent } from "../ui/format.js";
import { reporting } from "../ui/overlays.js";
import { button, card, mono, muted, nothing, notice, segments, snippet, table } from "../ui/widgets.js";
import { curve } from "./curve.js";
import { aimEdit } from "./setting.js";

const TITLE = "Fitted routers";
const AIMS = {
  keep_quality: { label: "Quality", meaning: (share, best) => `Keep ${share} of the quality of ${best}` },
  cost: { label: "Cost", meaning: (share, best) => `Spend ${share} of what ${best} would cost` },
  share: { label: "Share", meaning: (share, best) => `Send ${share} of requests to ${best}` },
};
const HOW_TO_FIT = `modelyard route collect prompts.txt --model small --model big --judge big
modelyard route fit outcomes.jsonl --output router.safetensors`;

const noRouter = () =>
  h(
    "div.saving",
    h("p", "None yet. A fitted router learns from your prompts which ones a cheaper model answers as well."),
    snippet(HOW_TO_FIT),
    h("p", "Then give a model group ", h("code", "learned: router.safetensors"), " under Config."),
  );

function comparison({ report }, present, turned) {
  const rows = [
    ["Quality", (it) => percent(it.quality, 1)],
    ...(report.cost_counts_calls
      ? []
      : [
          ["Cost", (it) => percent(it.cost)],
          ["1,000 requests", (it) => money(it.dollars * 1000)],
        ]),
    ...report.models.map(({ name }) => [[muted("To "), mono(name)], (it) => percent(it.shares[name])]),
  ];
  const columns = [
    ["", ([label]) => label],
    ["Present", ([, figure]) => figure(present), "number"],
    ["On the dial", ([, figure]) => h("b", figure(turned)), "number"],
  ];
  return table(columns, rows);
}

/** Make it once for each visit. It loads by itself, since the page need not wait for a curve. */
export function fittedRouters(redraw) {
  const turnedTo = new Map();
  let answer, failure;

  async function load() {
    [answer, failure] = await getIfAllowed("dials").then(
      (value) => [value],
      (error) => [answer, error],
    );
    redraw();
  }

  function routerCard(dial) {
    const { name, recipe, report } = dial;
    const key = JSON.stringify([recipe, name]);
    const byAim = { [dial.aim]: dial.positions, ...dial.other_aims };
    const present = dial.positions.find((it) => it.value === dial.value);
    const wanted = turnedTo.get(key);
    const found = wanted && byAim[wanted.aim]?.find((it) => it.value === wanted.value);
    const [aim, turned] = found ? [wanted.aim, found] : [dial.aim, present];
    const positions = byAim[aim];
    const title = recipe === null ? `group ${name}` : recipe === "default" ? name : `${name} in ${recipe}`;
    const meaning = AIMS[aim].meaning(percent(turned.value, 2), report.best_model);
    const turn = ({ value }, to = aim) => redraw(turnedTo.set(key, { aim: to, value }));
    const reset = () => turn(present, dial.aim);
    // Another aim starts where it delivers most nearly the same.
    const distance = (it) => Math.hypot(it.cost - turned.cost, it.quality - turned.quality);
    const nearest = (some) => some.reduce((best, it) => (distance(it) < distance(best) ? it : best));
    const aimAt = (to) => to === aim || (to === dial.aim ? reset() : turn(nearest(byAim[to]), to));
    const aims = Object.entries(AIMS).flatMap(([it, { label }]) => (byAim[it] ? [[it, label]] : []));
    const onApplied = () => load().then(() => turnedTo.delete(key));
    const reviewIt = reporting(async () =>
      review(null, () => aimEdit(dial, aim, turned.value), await get("config"), onApplied, {
        askedOf: recipe === null ? name : recipe === "default" && "auto",
      }),
    );
    const slider = h("input", {
      type: "range",
      max: positions.length - 1,
      value: positions.indexOf(turned),
      "aria-label": `Dial of ${title}`,
      "aria-valuetext": `${meaning}: quality ${percent(turned.quality, 1)}, cost ${percent(turned.cost)}`,
      oninput: ({ target }) => turn(positions[target.value]),
      onkeydown: ({ key }) => key === "Enter" && turned !== present && reviewIt(),
    });
    const controls = h(
      "div.stack",
      h("div.row", muted("Aim at"), segments(`Aim of ${title}`, aims, aim, aimAt)),
      h("div", h("p", h("b", meaning)), h("small.mono", `${aim}: ${turned.value}`), slider),
      h(
        "div.row",
        button("Review", reviewIt, { kind: "primary", disabled: turned === present }),
        button("Reset", reset, { disabled: turned === present }),
      ),
      comparison(dial, present, turned),
    );
    const remarks = [
      report.warnings.map((it) => notice("warn", it)),
      muted(
        `Measured on ${count(report.prompts)} prompts, each routed by a fit that had not seen it, at the costs `,
        "in their outcomes. It holds on average, for prompts like those.",
      ),
    ];
    return card(`Fitted router of ${title}`, [
      h("div.dial", curve({ positions, report }, present, turned, turn), controls),
      h("footer.stack", remarks),
    ]);
  }

  function render() {
    if (answer?.data.length) {
      queueMicrotask(placeSliders);
      return answer.data.map(routerCard);
    }
    if (failure) return card(TITLE, nothing(failure.message));
    if (answer === null) return card(TITLE, nothing("Sign in to see their curves and turn their dials."));
    return answer && card(TITLE, noRouter());
  }

  return { load, render };
}

/** Once it has been moved, a slider no longer follows its `value` attribute. */
function placeSliders() {
  for (const slider of document.querySelectorAll(".dial [type=range]")) slider.value = slider.defaultValue;
}
