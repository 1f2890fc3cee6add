import { download, get, post, send } from "../api.js";
import { openLog } from "../local/log.js";
import { openPull, progressCard } from "../local/pull.js";
import { h } from "../ui/dom.js";
import { bytes, tokens } from "../ui/format.js";
import { reporting } from "../ui/overlays.js";
import { badge, button, card, empty, filteredTable, mono, state, twoLines } from "../ui/widgets.js";

const withPaddedNumbers = (name) => name.toLowerCase().replace(/\d+/g, (digits) => digits.padStart(12, "0"));
const kinds = (it) =>
  Object.keys(it)
    .filter((key) => key.startsWith("has_") && it[key])
    .map((key) => key.slice(4).replace("llm", "text"));

/** 9b comes before 70b. Intl.Collator would take longer to start than this takes to finish. */
async function listModels() {
  const { data } = await get("models", { brief: true });
  for (const it of data) it.order = withPaddedNumbers(it.local_id);
  return data.sort((a, b) => (a.order > b.order) - (a.order < b.order));
}

export const localPage = ({ query, redraw, refresh }) => {
  const list = filteredTable(
    "local models",
    (it) => `${it.local_id} ${it.node_id ?? ""} ${it.state} ${kinds(it)}`,
    redraw,
  );
  const pending = new Map();
  const pullButton = (kind) => button("Pull a model", () => openPull(refresh), { kind, icon: "download" });
  const placeOf = (it) => `${it.node_id}/${it.local_id}`;
  if (query.has("pull")) {
    history.replaceState(null, "", "#/local"); // or a reload would open the dialog again
    openPull(refresh);
  }

  const order = (verb, it) =>
    reporting(async () => {
      if (pending.has(placeOf(it))) return;
      redraw(pending.set(placeOf(it), verb));
      try {
        await post(verb, { model: it.public_id ?? it.local_id, node_id: it.node_id });
      } finally {
        pending.delete(placeOf(it));
        await refresh();
      }
    });

  function actions(it) {
    const action = (label, handler, more) =>
      button(label, handler, { kind: "quiet", "aria-label": `${label} ${it.local_id}`, ...more });
    const isHere = it.source !== "slave";
    const exporting = () =>
      download(it.filename, send("POST", "router/v1/site/model-assets/export", { id: it.local_id }));
    const verb = pending.get(placeOf(it)) ?? (it.state === "unloaded" ? "load" : "unload");
    return [
      isHere && action("Logs", () => openLog(it.local_id)),
      isHere && it.filename && action("Export", reporting(exporting)),
      action(verb === "load" ? "Load" : "Unload", order(verb, it), {
        kind: "steady",
        disabled: !it.available,
        "aria-busy": pending.has(placeOf(it)) && "true",
      }),
    ];
  }

  function status(it) {
    if (it.asset_failure) return twoLines(state("failed", "files missing"), it.asset_failure);
    if (it.asset_state === "unresolved") return state("unresolved", "files come at first load");
    return state(it.available ? it.state : "unavailable");
  }

  const columns = [
    [
      "Model",
      (it) => twoLines([mono(it.local_id), it.node_id && badge(it.node_id, "info")], it.backend_mode),
    ],
    ["State", status],
    [
      "Does",
      (it) =>
        h(
          "div.chips",
          kinds(it).map((kind) => badge(kind)),
        ),
      "wide",
    ],
    ["Context", (it) => tokens(it.capabilities?.context || null), "number wide"],
    ["Size", (it) => bytes(it.size || null), "number wide"],
    ["", actions, "actions"],
  ];

  let models, modelsAt, seen;
  return {
    seconds: 1,
    async load() {
      const first = !models && listModels();
      const [status, pulls, listed] = await Promise.all([get("runtimes"), get("pulls"), first]);
      // The list can be long, so it is asked for only when something has happened, and now and then.
      const happenings = JSON.stringify([
        status.runtimes.map((it) => [it.model, it.state]),
        status.queue.length,
        pulls.data.map((it) => it.state),
        pending.size,
      ]);
      if (happenings !== seen || Date.now() - modelsAt > 5000) {
        models = listed || (await listModels());
        [seen, modelsAt] = [happenings, Date.now()];
      }
      return { models, status, pulls: pulls.data };
    },
    actions: () => pullButton("primary"),
    render: ({ models, status, pulls }) => [
      h("div.stack", progressCard(pulls, status.transfers, refresh)),
      models.length
        ? list(columns, models)
        : empty(
            "local",
            "No local models yet",
            "Pull one from Hugging Face, run modelyard add FILE for one that you have, or put a .kcpps file in the models folder.",
          ),
      status.problems.length > 0 &&
        card(
          "Files and settings that need attention",
          h(
            "ul.problems",
            status.problems.map((it) => h("li", it)),
          ),
        ),
    ],
  };
};
