// What is down right now, each with a link to the page that says why.

import { h } from "../ui/dom.js";
import { plural } from "../ui/format.js";
import { notice } from "../ui/widgets.js";

const MOST_NAMES = 3;

function line(href, names, noun, verb) {
  const distinct = [...new Set(names)];
  const some = distinct.slice(0, MOST_NAMES).join(", ") + (distinct.length > MOST_NAMES ? " and more" : "");
  return names.length > 0 && h("p", h("a", { href }, `${plural(names.length, noun)} ${verb}`), `: ${some}`);
}

export function failures(providerModels, nodes, localFailures) {
  const backends = providerModels.flatMap(({ name, backends }) =>
    backends.filter((it) => it.problem).map(() => name),
  );
  const absent = nodes.filter((it) => !it.available).map((it) => it.node_id);
  const others = nodes.slice(1).filter((it) => it.available); // the first is this machine
  const local = [
    ...new Set(localFailures.map((it) => it.model)),
    ...others.flatMap((node) => node.failed.map((name) => `${name} on ${node.node_id}`)),
  ];
  const lines = [
    line("#/backends", backends, "backend", "failing"),
    line("#/backends", absent, "node", "unavailable"),
    line("#/local?filter=failed", local, "local model", "failed"),
  ];
  return lines.some(Boolean) && notice("bad", lines);
}
