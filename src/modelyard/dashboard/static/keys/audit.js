// The audit log: who changed which key, team or setting.

import { h } from "../ui/dom.js";
import { date, words } from "../ui/format.js";
import { mono, twoLines } from "../ui/widgets.js";

function valueText(name, value) {
  if (value == null) return "none";
  return name === "expires_at" ? date(value) : [value].flat().join(", ");
}

/** A term has `from` and `to`. A setting has only a word, as its value may be a secret. */
function changeText([name, change]) {
  if (change?.constructor !== Object) return `${name}: ${change}`;
  const to = valueText(name, change.to);
  return `${words(name)}: ${change.from ? `${valueText(name, change.from)} → ${to}` : to}`;
}

const changesOf = (entry) => Object.entries(entry.changes).map(changeText);

export const auditText = (it) => [it.by, it.via, it.action, it.subject, ...changesOf(it)].join(" ");

export const AUDIT_COLUMNS = [
  ["When", (it) => date(it.at)],
  ["Who", (it) => twoLines(it.by || "unknown", it.via)],
  ["What", (it) => twoLines(mono(it.subject), it.action)],
  ["Changes", (it) => changesOf(it).map((text) => h("div.limit", text))],
];
