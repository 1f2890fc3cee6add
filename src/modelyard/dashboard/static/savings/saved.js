// What each decision cost, beside what the same tokens would have cost on its dearest model.

import { h } from "../ui/dom.js";
import { costs, count, money, percent, sum } from "../ui/format.js";
import { card, mono, muted, nothing, table } from "../ui/widgets.js";

const MOST_ROWS = 20;

/** By currency, without those in which nothing was saved. */
export const saved = ({ cost, dearest_cost }) =>
  Object.fromEntries(
    Object.entries(dearest_cost)
      .map(([currency, dearest]) => [currency, dearest - cost[currency]])
      .filter(([, amount]) => amount > 0),
  );

const shareSaved = (row) =>
  Object.entries(saved(row))
    .map(([currency, amount]) => percent(amount / row.dearest_cost[currency]))
    .join(", ");

const COLUMNS = [
  ["Decision", (it) => mono(it.decision)],
  ["Requests", (it) => count(it.requests), "number wide"],
  ["Cost", (it) => costs(it.cost), "number"],
  ["On dearest model", (it) => costs(it.dearest_cost), "number wide"],
  ["Saved", (it) => [costs(saved(it)), " ", muted(shareSaved(it))], "number"],
];

function verdict(rows, currency) {
  const [cost, dearest] = ["cost", "dearest_cost"].map((key) => sum(rows, (it) => it[key][currency]));
  return h(
    "p",
    h("b", `Saved ${money(dearest - cost, currency)}, or ${percent(1 - cost / dearest)}. `),
    `Routed requests cost ${money(cost, currency)}. On the dearest model that each one's decision could have `,
    `chosen, the same tokens would have cost ${money(dearest, currency)}.`,
  );
}

/** `decisions` are the rows of usage by decision, from the day `since` to the day `until`. */
export function savingsCard(decisions, since, until) {
  const rows = decisions.filter((it) => it.decision);
  const currencies = [...new Set(rows.flatMap((it) => Object.keys(saved(it))))];
  const explanation = currencies.length
    ? [
        currencies.map((it) => verdict(rows, it)),
        h("p.muted", "It is an estimate: that model might have written more or less, and answered better."),
      ]
    : h("p", "Nothing. No request had a dearer model to go to, among those with a price.");
  return card(
    "What routing saved",
    rows.length
      ? [
          h("div.saving", explanation),
          table(COLUMNS, rows.slice(0, MOST_ROWS)),
          rows.length > MOST_ROWS &&
            h("footer", muted(`These are the first ${MOST_ROWS}. Choose By decision for the others.`)),
        ]
      : nothing("No request went through a decision or a group in this period."),
    muted(since === until ? until : `${since} to ${until}`),
  );
}
