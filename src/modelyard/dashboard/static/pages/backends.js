import { get } from "../api.js";
import { cause } from "../local/cause.js";
import { h } from "../ui/dom.js";
import { count, duration, plural } from "../ui/format.js";
import {
  badge,
  card,
  empty,
  filteredTable,
  linkButton,
  mono,
  muted,
  state,
  table,
  twoLines,
} from "../ui/widgets.js";

const BREAKERS = { open: "breaker open: skipped", half_open: "breaker probing" };
const isTroubled = (it) => Boolean(it.problem) || it.breaker !== "closed";

function health(it) {
  const shown = {
    ejected: ["ejected", `ejected for ${duration(Math.ceil(it.ejected_for_seconds))}`],
    failing: ["failed", "failing"],
    unchecked: ["unchecked", "no health check"],
  };
  return [
    h(
      "div.row",
      state(...(shown[it.health] ?? [it.health])),
      it.failures_in_a_row > 0 && badge(`${plural(it.failures_in_a_row, "failure")} in a row`, "bad"),
      it.lacks_key && badge("no key", "bad"),
      it.breaker !== "closed" && badge(BREAKERS[it.breaker], "warn"),
    ),
    cause(it.problem),
  ];
}

const BACKENDS = [
  ["Model", (it) => twoLines(mono(it.owner), it.name)],
  ["Address", (it) => twoLines(it.url || "This machine", it.provider), "wide"],
  ["Health", health],
  ["Weight", (it) => count(it.weight), "number wide"],
  ["In flight", (it) => count(it.in_flight), "number wide"],
];
const NODES = [
  ["Node", (it) => twoLines([mono(it.node_id), badge(it.role)], it.node_url)],
  ["Health", (it) => twoLines(state(it.available ? "available" : "unavailable"), it.problem)],
  ["Loaded", (it) => it.loaded.join(", ") || muted("nothing"), "wide"],
  ["Models", (it) => count(it.models), "number"],
  ["Requests", (it) => count(it.requests), "number wide"],
];

export const backendsPage = ({ redraw }) => {
  const list = filteredTable(
    "backends",
    (it) => `${it.owner} ${it.name} ${it.url} ${it.provider} ${it.health}`,
    redraw,
  );
  return {
    seconds: 3,
    async load() {
      const [models, nodes] = await Promise.all([get("backends"), get("nodes")]);
      const backends = models.data.flatMap(({ name, breaker, backends }) =>
        backends.map((it) => ({ ...it, owner: name, breaker })),
      );
      return {
        nodes: nodes.data.sort((a, b) => a.available - b.available),
        backends: backends.sort(
          (a, b) => isTroubled(b) - isTroubled(a) || b.failures_in_a_row - a.failures_in_a_row,
        ),
      };
    },
    render: ({ backends, nodes }) => [
      nodes.length > 0 && card("Nodes", table(NODES, nodes)),
      backends.length > 0 && h("div.stacked", list(BACKENDS, backends)),
      !backends.length &&
        !nodes.length &&
        empty(
          "backends",
          "No backends yet",
          "Providers, servers and cluster nodes show here with their health.",
          linkButton("Add Model", "#/models?add", "primary"),
        ),
    ],
  };
};
