import { get } from "../api.js";
import { fittedRouters } from "../savings/routers.js";
import { saved, savingsCard } from "../savings/saved.js";
import { h } from "../ui/dom.js";
import { compact, costs, count, duration } from "../ui/format.js";
import { empty, filteredTable, meter, mono, muted, notice, segments } from "../ui/widgets.js";

const GROUPS = [
  ["model", "By model"],
  ["key", "By key"],
  ["decision", "By decision"],
  ["day", "By day"],
];
const PERIODS = [
  [1, "Today"],
  [7, "7 days"],
  [30, "30 days"],
  [365, "Year"],
];

export const usagePage = ({ redraw, refresh }) => {
  const labelOf = (it) => it.day ?? it.key ?? it.decision ?? it.model;
  const list = filteredTable("rows", labelOf, redraw);
  const routers = fittedRouters(redraw);
  let [by, days] = ["model", 30];
  const figure = (title, text) => h("section.card.chart", h("h2", title), h("div.figure", h("b", text)));
  return {
    seconds: 15,
    async load() {
      const since = new Date(Date.now() - (days - 1) * 86_400_000).toISOString().slice(0, 10);
      const group = by;
      const asked = [get("usage", { by, since }), by !== "decision" && get("usage", { by: "decision", since })];
      routers.load();
      const [usage, byDecision] = await Promise.all(asked);
      return { group, decisions: (byDecision || usage).data, ...usage };
    },
    actions: () =>
      h(
        "div.row",
        segments("Group", GROUPS, by, (it) => refresh((by = it))),
        segments("Period, in UTC", PERIODS, days, (it) => refresh((days = it))),
      ),
    render({ data, total, group, has_more, decisions, since, until }) {
      const most = Math.max(...data.map((it) => it.requests));
      const columns = [
        [
          group[0].toUpperCase() + group.slice(1),
          (it) => (labelOf(it) ? mono(labelOf(it)) : muted(`no ${group}`)),
        ],
        ["", (it) => meter(it.requests, most, "Share of requests"), "wide share"],
        ["Requests", (it) => count(it.requests), "number"],
        ["Errors", (it) => count(it.errors), "number wide"],
        ["Tokens in", (it) => compact(it.input_tokens), "number wide"],
        ["Tokens out", (it) => compact(it.output_tokens), "number wide"],
        ["First token", (it) => duration(it.first_token_ms && it.first_token_ms / 1000), "number wide"],
        ["Cost", (it) => costs(it.cost), "number"],
        ["Saved", (it) => costs(saved(it)), "number"],
      ];
      return [
        h(
          "div.totals",
          figure("Requests", count(total.requests)),
          figure("Tokens in", compact(total.input_tokens)),
          figure("Tokens out", compact(total.output_tokens)),
          figure("Cost", costs(total.cost)),
          figure("Saved by routing", costs(saved(total))),
        ),
        data.length
          ? list(columns, data)
          : empty(
              "usage",
              "No usage in this period",
              "Requests, tokens and cost are summed here by model, key, decision and UTC day.",
            ),
        total.estimated > 0 &&
          notice("info", `Tokens and cost are estimated for ${count(total.estimated)} of these requests.`),
        has_more && notice("info", "These are the busiest 1,000. modelyard usage lists them all."),
        savingsCard(decisions, since, until),
        routers.render(),
      ];
    },
  };
};
