import { get, getIfAllowed } from "../api.js";
import { h } from "../ui/dom.js";
import { clock, costs, count, date, day, duration, words } from "../ui/format.js";
import { openDialog } from "../ui/overlays.js";
import {
  badge,
  button,
  empty,
  facts,
  filteredTable,
  linkButton,
  mono,
  muted,
  notice,
  segments,
  snippet,
  state,
  table,
  twoLines,
} from "../ui/widgets.js";

const HUNG_UP = 499;
const milliseconds = (value) => duration(value == null ? null : value / 1000);
const statusText = (status) => ({ [HUNG_UP]: "hung up" })[status] ?? String(status ?? "skipped");
export const outcome = ({ status }) =>
  state(!status || status === HUNG_UP ? "" : status < 400 ? "done" : "failed", statusText(status));
export const tokensOf = (it) =>
  `${it.is_estimated ? "≈ " : ""}${count(it.input_tokens)} / ${count(it.output_tokens)}`;
const section = (title, body) => h("div", h("h3", title), body);

/** What became of each model whose turn came, in order. One that was skipped has no status. */
export function attemptsOf(request) {
  const { model, backend, status, error, candidates, failed_attempts: failed } = request;
  const places = candidates.map((it) => it.model);
  const tries = [...failed];
  if (model && (status < 400 || status === HUNG_UP || !tries.length))
    tries.push({ model, backend, status, reason: error && words(error), isLast: true });
  const hasTurn = (index) => (status >= 400 && status !== HUNG_UP) || index < places.indexOf(model);
  candidates.forEach((skipped, index) => {
    if (skipped.kept || !hasTurn(index) || tries.some((it) => it.model === skipped.model)) return;
    const next = tries.findIndex((it) => places.indexOf(it.model) > index);
    tries.splice(next < 0 ? tries.length : next, 0, { model: skipped.model, reason: skipped.reason });
  });
  return tries;
}

/** The attempts before the last, and a word for them. */
function detour(request) {
  const tries = attemptsOf(request);
  const last = tries.findLastIndex((it) => it.status);
  const before = tries.slice(0, Math.max(last, 0));
  const isFallback = !request.is_graph && before.some((it) => it.model !== request.model);
  return { before, word: before.length > 0 && (isFallback ? "fallback" : "retried") };
}

function searchedText(it) {
  const tries = attemptsOf(it).map((each) => [
    each.model,
    each.backend,
    statusText(each.status),
    each.reason,
  ]);
  const own = [it.path, it.requested_model, it.decision, it.key, it.team, it.end_user, it.tags];
  const ending = [it.status, statusText(it.status), it.error, it.message, it.is_cache_hit && "cached"];
  const hasFailure = it.failed_attempts.length > 0 || (it.status >= 400 && it.status !== HUNG_UP);
  return [day(it.at), own, ending, hasFailure && "failed", tries, detour(it).word].flat(3).filter(Boolean).join(" ");
}

async function replayOf(request) {
  const replays = await getIfAllowed("replays?limit=1000");
  if (!replays) return [muted("Sign in to see error messages and recorded prompts.")];
  const listed = replays.data.find((it) => it.request_id === request.id);
  const replay = listed && (await get(`replays/${encodeURIComponent(listed.id)}`));
  const bodies = [
    ["Request", replay?.request_body],
    ["Reply", replay?.response_body],
  ].filter(([, text]) => text);
  if (!bodies.length)
    return [muted("No prompt text is kept unless the decision has the router_replay plugin.")];
  return bodies.map(([title, text]) => section(title, snippet(text)));
}

function openRequest(it) {
  const tries = attemptsOf(it);
  const attempts = [
    ["Model", (each) => mono(each.model)],
    ["Backend", (each) => each.backend || "–", "wide"],
    ["Outcome", (each) => h("div.row", outcome(each), each.reason && muted(each.reason))],
  ];
  const shares = [
    ["Model", (each) => mono(each.model)],
    ["Tokens in / out", tokensOf, "number"],
    ["Cost", (each) => costs(each.cost), "number"],
  ];
  const replay = h("div.stack");
  replayOf(it).then(
    (nodes) => replay.append(...nodes),
    (error) => replay.append(muted(error.message)),
  );
  openDialog().show({
    title: `${it.method} ${it.path}`,
    body: [
      it.message && notice("bad", it.message),
      h(
        "div.halves",
        facts([
          ["Status", outcome(it)],
          ["Ended", date(it.at)],
          ["Request ID", mono(it.id)],
          ["Key", it.key],
          ["Team", it.team],
          ["Asked for", it.requested_model && mono(it.requested_model)],
          ["Decision", it.decision && mono(it.decision)],
        ]),
        facts([
          ["Queue and load", milliseconds(it.wait_ms)],
          ["First token", milliseconds(it.first_token_ms)],
          ["In all", milliseconds(it.duration_ms)],
          ["Tokens in / out", tokensOf(it)],
          ["Cached input", count(it.cached_tokens)],
          ["Cost", costs(it.cost)],
        ]),
      ),
      tries.length > 0 && section("Attempts", h("div.card", table(attempts, tries))),
      it.shares.length > 0 &&
        section(
          it.is_graph ? "Calls of its graph" : "Attempts charged",
          h("div.card", table(shares, it.shares)),
        ),
      replay,
    ],
  });
}

function model(it) {
  const { before, word } = detour(it);
  const name = [
    mono(it.model || it.requested_model || "–"),
    word && badge(word, "warn"),
    it.path.startsWith("router:") && badge("for routing"),
    it.is_cache_hit && badge("cached", "info"),
  ];
  const earlier = new Set(before.map((each) => `${each.model}: ${statusText(each.status)}`));
  const key = it.key && h("div.narrow", `key ${it.key}`);
  return twoLines(name, [earlier.size > 0 && `after ${[...earlier].join(", ")}`, key]);
}

function time(it) {
  const details = h("button.link", { onclick: () => openRequest(it), title: "Details" }, clock(it.at));
  return twoLines(details, day(it.at));
}

export const REQUEST_COLUMNS = [
  ["Time", time, "when"],
  ["Status", outcome],
  ["Model", model],
  ["Key", (it) => it.key || muted("–"), "wide"],
  ["Decision", (it) => it.decision ?? muted("–"), "wide"],
  ["Wait", (it) => (it.wait_ms ? milliseconds(it.wait_ms) : muted("–")), "number wide"],
  ["First token", (it) => milliseconds(it.first_token_ms), "number wide"],
  ["In all", (it) => milliseconds(it.duration_ms), "number wide"],
  ["Tokens in / out", tokensOf, "number wide"],
  ["Cost", (it) => costs(it.cost), "number wide"],
];

export const requestsPage = ({ query, redraw, refresh }) => {
  const texts = new WeakMap();
  const known = (it) => texts.get(it) ?? texts.set(it, searchedText(it)).get(it);
  // IDs are searched only for longer words: among 1,000 of them, some always have a "503".
  const textOf = (it, word) => (word.length > 5 || word === it.id ? `${it.id} ${known(it)}` : known(it));
  const list = filteredTable("requests", textOf, redraw, query.get("filter") ?? "");
  let [failed, isPaused, latest] = [null, false, null];
  const choose = (value) => refresh((failed = value), (latest = null));
  return {
    seconds: 3,
    load: async () =>
      (latest = (isPaused && latest) || (await get("requests", { failed, limit: 1000 })).data),
    actions: () =>
      h(
        "div.row",
        segments(
          "Show",
          [
            [null, "All"],
            [true, "Failed"],
          ],
          failed,
          choose,
        ),
        button(isPaused ? "Resume" : "Pause", () => refresh((isPaused = !isPaused))),
      ),
    render: (requests) =>
      requests.length || failed
        ? list(REQUEST_COLUMNS, requests)
        : empty(
            "requests",
            "No requests yet",
            "The latest 1,000 show here, without their prompts.",
            linkButton("Open the playground", "#/playground", "primary"),
          ),
  };
};
