// Downloads and tunings, as they run and once they have ended.

import { post, remove } from "../api.js";
import { h } from "../ui/dom.js";
import { bytes, duration, plural } from "../ui/format.js";
import { reporting } from "../ui/overlays.js";
import { button, card, linkButton, meter, mono, muted, notice, state, table } from "../ui/widgets.js";
import { withCommands } from "./cause.js";

const SPEEDS = [
  ["Tokens a second", (it) => it.work],
  ["Before", (it) => it.before.toFixed(1), "number"],
  ["After", (it) => it.after.toFixed(1), "number"],
  ["Gain", (it) => `${(it.after / it.before).toFixed(2)}×`, "number"],
];

const job = (title, tools, ...more) =>
  h("li.job", h("div.row", h("div.row", title), h("div.row", tools)), more);
const remark = (text) => text && h("p.muted", withCommands(text));

// The key keeps a press that was meant for one job's Cancel off another's.
const ending = (path, it, refresh) =>
  button(
    it.state === "running" ? "Cancel" : "Dismiss",
    reporting(() => remove(`${path}/${it.id}`).then(refresh)),
    { kind: "quiet", key: it.id },
  );

export const chatLink = (model, kind) =>
  linkButton("Chat with it", `#/playground?${new URLSearchParams({ model })}`, kind);

function transfer(title, { step, done, total }, end) {
  const countsBytes = !step?.startsWith("Compiling");
  const amount = countsBytes && done > 0 && ` · ${bytes(done)}${total ? ` of ${bytes(total)}` : ""}`;
  return job(mono(title), [muted(step, amount), end], meter(done, total, title));
}

function pull(it, refresh) {
  const end = ending("pulls", it, refresh);
  if (it.state === "running") return transfer(it.reference, it, end);
  return job(
    [mono(it.reference), state(it.state)],
    [!it.error && it.kind === "chat" && chatLink(it.model, "primary"), end],
    it.model && h("p.muted", `Clients ask for this ${it.kind} model as `, h("code", it.model), "."),
    [...it.notes, it.error].map(remark),
  );
}

export function progressCard(pulls, transfers, refresh) {
  const items = [
    ...pulls.map((it) => pull(it, refresh)),
    ...transfers.map((it) => transfer(`${it.model}: ${it.field}`, it)),
  ];
  return items.length > 0 && card("Downloads", h("ul.items", items));
}

function tuning(it, refresh) {
  const end = ending("tunings", it, refresh);
  if (it.state === "running") {
    const elapsed = it.began_at ? Math.max(Date.now() / 1000 - it.began_at, 0) : 0;
    return job(
      mono(it.model),
      [muted(`${duration(Math.ceil(elapsed) || 1)} of at most ${duration(it.seconds)}`), end],
      meter(elapsed, it.seconds, `Tuning ${it.model}`),
      remark(it.steps.join("\n")),
    );
  }
  const verdict = it.changes.length
    ? `Kept for this machine and build, from its next load: ${it.changes.join(", ")}.`
    : "Nothing that was tried is faster, so the settings stay as they are.";
  return job(
    [mono(it.model), state(it.state)],
    end,
    remark(it.error ?? verdict),
    it.untried.length > 0 && remark(`There was no time for all of: ${it.untried.join(", ")}.`),
    it.speeds.length > 0 && table(SPEEDS, it.speeds),
  );
}

export function tuningCard(tunings, refresh) {
  const items = tunings.map((it) => tuning(it, refresh));
  return items.length > 0 && card("Tuning", h("ul.items", items));
}

/** A notice for each engine that is missing and not on its way. */
export function engineOffers(missing, pulls, refresh) {
  const offer = ({ name, models, can_install, problem }) => {
    const install = reporting(() => post(`engines/${name}/install`).then(refresh));
    const why = can_install ? `${name} is not installed.` : withCommands(problem);
    return notice(
      "warn",
      h(
        "div.row.offer",
        h("span", `${plural(models, "model")} cannot be loaded: `, why),
        can_install && button(`Install ${name}`, install, { kind: "primary" }),
      ),
    );
  };
  const isComing = ({ name }) => pulls.some((it) => it.state === "running" && it.engine === name);
  return missing.filter((it) => !isComing(it)).map(offer);
}
