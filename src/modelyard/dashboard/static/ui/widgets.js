// The small pieces that pages are made of.

import { h } from "./dom.js";
import { count } from "./format.js";
import { icon } from "./icons.js";

const TONES = {
  good: ["loaded", "ready", "healthy", "closed", "done", "won", "available"],
  warn: ["loading", "draining", "stopping", "half_open", "queued", "running", "unresolved"],
  bad: ["failed", "crashed", "ejected", "unhealthy", "open", "unavailable"],
};
const ROWS_AT_ONCE = 50;

export const badge = (text, tone) => h("span.badge", { class: tone }, text);
export const mono = (text) => h("span.mono", text);
export const muted = (...text) => h("span.muted", ...text);
export const twoLines = (first, second) => h("div.two-lines", h("div", first), second && h("small", second));

export function state(word, text = word.replaceAll("_", " ")) {
  return h("span.state", { class: Object.keys(TONES).find((tone) => TONES[tone].includes(word)) }, text);
}

export function button(label, onclick, { kind, icon: name, ...more } = {}) {
  return h("button.button", { type: "button", class: kind, onclick, ...more }, name && icon(name), label);
}

export const linkButton = (label, href, kind) => h("a.button", { href, class: kind }, label);

export function notice(tone, ...content) {
  return h("div.notice", { class: tone, role: tone === "bad" && "alert" }, icon("alert"), h("div", content));
}

export function empty(name, title, text, ...actions) {
  return h(
    "div.empty",
    icon(name),
    h("h2", title),
    text && h("p", text),
    actions.length > 0 && h("div.row", actions),
  );
}

export function card(title, body, aside) {
  return h("section.card", { key: title }, title && h("header", h("h2", title), aside), body);
}

export const nothing = (text) => h("p.nothing", text);

export function meter(done, total, label) {
  const share = total ? Math.min(done / total, 1) : null;
  const properties = {
    role: "progressbar",
    "aria-label": label,
    "aria-valuenow": total && Math.round(share * 100),
  };
  return h(
    "div.meter",
    { ...properties, class: !total && "unknown" },
    h("i", { style: { width: `${(share ?? 0.3) * 100}%` } }),
  );
}

export function facts(pairs) {
  const known = pairs.filter(([, value]) => value != null && value !== "" && value !== false);
  return h(
    "dl.facts",
    known.map(([name, value]) => h("div", h("dt", name), h("dd", value))),
  );
}

export function segments(label, choices, chosen, choose) {
  const segment = ([value, text]) =>
    h(
      "button",
      { type: "button", "aria-pressed": String(value === chosen), onclick: () => choose(value) },
      text,
    );
  return h("div.segments", { role: "group", "aria-label": label }, choices.map(segment));
}

export function snippet(text) {
  const copy = () => navigator.clipboard.writeText(text);
  const tools =
    navigator.clipboard && button("", copy, { icon: "copy", kind: "quiet", "aria-label": "Copy" });
  return h("div.snippet", h("pre", { tabindex: 0 }, text), tools);
}

/** A column is `[heading, cell, classes]`: `number` aligns right, and `wide` is left out on a phone. */
export function table(columns, rows) {
  const heading = ([text, , classes]) => h("th", { class: classes, scope: "col" }, text);
  const line = (row) =>
    h(
      "tr",
      columns.map(([, cell, classes]) => h("td", { class: classes }, cell(row))),
    );
  return h("div.scrolls", h("table", h("thead", h("tr", columns.map(heading))), h("tbody", rows.map(line))));
}

/** A table with a filter, which draws only as many rows as were asked for. Make it once for each visit. */
export function filteredTable(noun, textOf, redraw, filter = "") {
  let limit = ROWS_AT_ONCE;
  const oninput = (event) => redraw((filter = event.target.value), (limit = ROWS_AT_ONCE));
  return (columns, all, ...tools) => {
    const wanted = filter.toLowerCase().split(/\s+/).filter(Boolean);
    const rows = all.filter((row) => wanted.every((word) => textOf(row, word).toLowerCase().includes(word)));
    const label = `Filter ${noun}`;
    return h(
      "section.card",
      { key: noun },
      h(
        "header",
        h("input", { type: "search", value: filter, placeholder: label, "aria-label": label, oninput }),
        h(
          "div.row",
          muted(rows.length < all.length && `${count(rows.length)} of `, count(all.length)),
          tools,
        ),
      ),
      rows.length ? table(columns, rows.slice(0, limit)) : nothing(`No ${noun} match.`),
      rows.length > limit &&
        h(
          "footer",
          button("Show more", () => redraw((limit += 4 * ROWS_AT_ONCE))),
        ),
    );
  };
}
