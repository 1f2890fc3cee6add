// What this machine's engines are doing, and have done.

import { h } from "../ui/dom.js";
import { bytes, clock, duration, plural } from "../ui/format.js";
import { badge, card, meter, mono, muted, nothing, state } from "../ui/widgets.js";

const MOST_LANES = 8;

export function engines({ runtimes, queue, memory }) {
  const used = memory.ram + memory.vram;
  const engine = (it) => {
    const doing = it.requests
      ? plural(it.requests, "request")
      : it.state === "ready" && `idle ${duration(Math.ceil(it.idle_seconds))}`;
    const size = [it.vram && `${bytes(it.vram)} VRAM`, `${bytes(it.ram)} RAM`].filter(Boolean).join(" + ");
    const notes = [
      it.engine,
      doing,
      it.unloads_in_seconds && `unloads in ${duration(it.unloads_in_seconds)}`,
    ];
    return h(
      "li.info",
      h("div.row.spread", h("div.row", mono(it.model), it.pinned && badge("pinned")), state(it.state)),
      meter(it.ram + it.vram, Math.max(memory.budget, used, 1), `Memory of ${it.model}`),
      h("div.row.spread", h("small", notes.filter(Boolean).join(" · ")), h("small", size)),
    );
  };
  const waiting = (it) =>
    h(
      "li",
      h(
        "div.row.spread",
        mono(it.model),
        h(
          "div.row",
          h("small", `${plural(it.requests, "request")} for ${duration(it.waited_seconds)}`),
          state("queued"),
        ),
      ),
    );
  const items = [...runtimes.map(engine), ...queue.map(waiting)];
  const total =
    items.length > 0 && muted(bytes(used), memory.budget ? ` of ${bytes(memory.budget)}` : " in use");
  return card(
    "Loaded now",
    items.length ? h("ul.items", items) : nothing("Nothing is loaded. A request loads its model."),
    total,
  );
}

/** Each model's spans of time, as `[tone, from, to, what]`. */
function lanesOf({ events, runtimes }, now) {
  const lanes = new Map();
  const add = (model, ...span) => lanes.set(model, [...(lanes.get(model) ?? []), span]);
  const loadedAt = new Map();
  for (const { model, kind, at, seconds, message } of events) {
    if (kind === "loaded") {
      add(model, "warn", at - seconds, at, `Loaded in ${duration(seconds)}`);
      loadedAt.set(model, [...(loadedAt.get(model) ?? []), at]);
      continue;
    }
    if (kind !== "failed" && loadedAt.get(model)?.length)
      add(model, "good", loadedAt.get(model).shift(), at, "Unloaded");
    if (kind !== "unloaded") add(model, "bad", at, at, `${kind}: ${message}`);
  }
  for (const it of runtimes)
    add(it.model, it.state === "loading" ? "warn" : "good", now - it.age_seconds, now, it.state);
  return lanes;
}

export function swaps(status, longest) {
  const now = Math.max(Date.now() / 1000, status.events.at(-1)?.at ?? 0);
  const lanes = [...lanesOf(status, now)].filter(([, spans]) => spans.some(([, , to]) => to > now - longest));
  if (!lanes.length) return card("Swaps", nothing("No model was loaded in this time."));
  const shown = lanes
    .sort(([, a], [, b]) => b.at(-1)[2] - a.at(-1)[2])
    .slice(0, MOST_LANES)
    .sort(([a], [b]) => a.localeCompare(b));
  const start = Math.max(now - longest, Math.min(now - 10, ...shown.map(([, spans]) => spans[0][1])));
  const share = (seconds) => `${(seconds / (now - start)) * 100}%`;
  const span = ([tone, from, to, what]) =>
    to >= start &&
    h("i", {
      class: tone,
      title: `${clock(to)} ${what}`,
      style: { left: share(from - start), width: share(to - from) },
    });
  const lane = ([model, spans]) => [
    mono(model),
    h("div.track", { role: "img", "aria-label": spans.at(-1)[3] }, spans.map(span)),
  ];
  const legend = h(
    "div.row.legend",
    [
      ["warn", "loading"],
      ["good", "loaded"],
      ["bad", "failed"],
    ].map(([tone, word]) => h("small", { class: tone }, word)),
  );
  return card(
    "Swaps",
    h("div.lanes.padded", shown.map(lane), h("div.axis", h("span", clock(start)), h("span", "now"))),
    legend,
  );
}
