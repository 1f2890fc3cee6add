import { get, getIfAllowed } from "../api.js";
import { h } from "../ui/dom.js";
import { clock, costs, count, date, duration, words } from "../ui/format.js";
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
} from "../ui/widgets.js";

const HUNG_UP = 499;
const milliseconds = (value) => duration(value == null ? null : value / 1000);
const outcome = ({ status }) =>
  status === HUNG_UP ? state("", "hung up") : state(status < 400 ? "done" : "failed", String(status));
const tokensOf = (it) =>
  `${it.is_estimated ? "≈ " : ""}${count(it.input_tokens)} / ${count(it.output_tokens)}`;
const section = (title, body) => h("div", h("h3", title), body);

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
  const tries = [...it.failed_attempts];
  if (it.model && (it.status < 400 || !tries.length)) tries.push({ ...it, reason: it.error });
  const attempts = [
    ["Model", (each) => mono(each.model)],
    ["Backend", (each) => each.backend ?? "–"],
    ["Outcome", (each) => h("div.row", outcome(each), each.reason && muted(words(each.reason)))],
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
      it.shares.length > 0 && section(it.is_graph ? "Calls of its graph" : "Attempts charged", h("div.card", table(shares, it.shares))),
      replay,
    ],
  });
}

function model(it) {
  const retries = it.status < 400 && it.failed_attempts.length;
  return [
    mono(it.model || it.requested_model || "–"),
    retries > 0 && badge(`try ${retries + 1}`, "warn"),
    it.path.startsWith("router:") && badge("for routing"),
    it.is_cache_hit && badge("cached", "info"),
  ];
}

export const REQUEST_COLUMNS = [
  ["Time", (it) => h("button.link", { onclick: () => openRequest(it), title: "Details" }, clock(it.at))],
  ["Status", outcome],
  ["Model", model],
  ["Decision", (it) => it.decision ?? muted("–"), "wide"],
  ["Wait", (it) => (it.wait_ms ? milliseconds(it.wait_ms) : muted("–")), "number wide"],
  ["First token", (it) => milliseconds(it.first_token_ms), "number wide"],
  ["In all", (it) => milliseconds(it.duration_ms), "number"],
  ["Tokens in / out", tokensOf, "number wide"],
  ["Cost", (it) => costs(it.cost), "number wide"],
];

export const requestsPage = ({ redraw, refresh }) => {
  const textOf = (it) =>
    [it.id, it.model, it.requested_model, it.decision, it.key, it.status, it.path].join(" ");
  const list = filteredTable("requests", textOf, redraw);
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
