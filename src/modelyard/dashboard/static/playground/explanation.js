// Why a reply came from its model. The models are from the request's record. Only the decisions and signals
// are from a dry run, as a real request reads no more of them than it needs.

import { attemptsOf, outcome, tokensOf } from "../pages/requests.js";
import { h } from "../ui/dom.js";
import { costs, count, duration, words } from "../ui/format.js";
import { badge, facts, mono, muted, notice, state, twoLines } from "../ui/widgets.js";

// In milliseconds. An answer that came all at once, as from a cache, has no speed.
const SHORTEST_TO_TIME = 20;

const section = (title, body) => h("div", h("h3", title), body);
const line = (name, verdict, text) => h("li", twoLines(h("div.row.spread", mono(name), verdict), text));

function speedOf({ output_tokens: tokens, first_token_ms: first, duration_ms: all }) {
  const isTimed = tokens > 1 && first != null && all - first > SHORTEST_TO_TIME;
  return isTimed && `${count(((tokens - 1) * 1000) / (all - first))} tokens/s`;
}

function reasonFor(record, tries) {
  const own = record.candidates.find((it) => it.model === record.model);
  if (record.is_cache_hit) return "the answer was in the cache";
  const earlier = tries.filter((it) => it.model !== record.model);
  if (earlier.some((it) => it.status)) return "the request fell back to it";
  if (earlier.length) return own?.reason || "it came next, after what was skipped";
  if (!own) return record.model === record.requested_model ? "it was named in the request" : "";
  if (own.reason) return own.reason;
  if (own.score != null) return `it scored ${own.score.toFixed(2)}`;
  if (!record.decision) return "no decision matched, and it is the default model";
  return record.candidates.length > 1 ? "the decision ranked it first" : "it is the decision's only model";
}

function fromRecord(record) {
  const tries = attemptsOf(record);
  const tried = (it) =>
    line(it.model, outcome(it), it.isLast && it.status < 400 ? reasonFor(record, tries) : it.reason);
  const others = record.candidates.filter((it) => !tries.some((each) => each.model === it.model));
  const other = (it) => line(it.model, state("", it.kept ? "not needed" : "left out"), it.reason);
  return [
    facts([
      [record.status < 400 ? "Answered by" : "Sent to", record.model && mono(record.model)],
      ["Decision", record.decision && mono(record.decision)],
      ["First token", record.first_token_ms != null && duration(record.first_token_ms / 1000)],
      ["Speed", speedOf(record)],
      ["Tokens in / out", record.input_tokens > 0 && tokensOf(record)],
      ["Cost", record.cost && costs(record.cost)],
    ]),
    tries.length + others.length > 0 &&
      section("Models", h("ul.reasons", tries.map(tried), others.map(other))),
    !record.model && record.status < 400 && muted("The decision answered by itself, with no model."),
  ];
}

function signal(it) {
  const confidence = it.matched && it.confidence < 1 ? ` ${it.confidence.toFixed(2)}` : "";
  return badge(`${it.matched ? "✓ " : ""}${words(it.type)}: ${it.name}${confidence}`, it.matched && "info");
}

function fromDryRun({ decisions = [], signals = [] }) {
  const decision = (it) => line(it.name, state(it.outcome), it.reason);
  const matchedFirst = signals.toSorted((a, b) => b.matched - a.matched);
  return [
    decisions.length > 0 && section("Decisions, in a dry run", h("ul.reasons", decisions.map(decision))),
    signals.length > 0 && section("Signals, in a dry run", h("div.chips", matchedFirst.map(signal))),
  ];
}

export function explanation({ record, dryRun, dryRunFailure, ending }) {
  const missing = "No record of this request was found. None are kept while logging.usage is off.";
  return h(
    "div.stack.padded",
    record && fromRecord(record),
    record === null && notice("info", missing),
    record === undefined && muted(ending ? "Getting the record…" : "The record follows when the reply ends."),
    dryRunFailure && notice("warn", `The dry run failed: ${dryRunFailure}`),
    dryRun && fromDryRun(dryRun),
  );
}
