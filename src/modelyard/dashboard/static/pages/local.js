import { get, getIfAllowed, post } from "../api.js";
import { cause, withCommands } from "../local/cause.js";
import { engineOffers, progressCard, tuningCard } from "../local/jobs.js";
import { openLog } from "../local/log.js";
import { openModel } from "../local/manage.js";
import { openPull, openSearch } from "../local/pull.js";
import { h } from "../ui/dom.js";
import { bytes, date, tokens } from "../ui/format.js";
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
    (it) => `${it.local_id} ${it.node_id ?? ""} ${it.state} ${it.failure || it.problem ? "failed" : ""} ${it.failure?.kind ?? ""} ${kinds(it)}`,
    redraw,
    query.get("filter") ?? "",
  );
  const pending = new Map();
  const placeOf = (it) => `${it.node_id}/${it.local_id}`;
  let models, missing, modelsAt, seen;
  let isAdmin = true;
  const relist = () => refresh((seen = null));
  if (query.has("pull")) {
    history.replaceState(null, "", "#/local"); // or a reload would open the dialog again
    openPull(refresh);
  }

  const order = (verb, it) =>
    reporting(async () => {
      const place = placeOf(it);
      if (pending.get(place) === verb) return;
      redraw(pending.set(place, verb));
      const error = await post(verb, { model: it.public_id ?? it.local_id, node_id: it.node_id }).then(
        () => null,
        (error) => error,
      );
      if (pending.get(place) === verb) pending.delete(place);
      await relist();
      const row = models.find((each) => placeOf(each) === place);
      const isInItsRow = error?.code === "model_load_failed" && (row?.failure || row?.asset_failure);
      if (error && error.code !== "load_cancelled" && !isInItsRow) throw error;
    });

  function actions(it) {
    const action = (label, handler, more) =>
      button(label, handler, { kind: "quiet", "aria-label": `${label} ${it.local_id}`, ...more });
    const isHere = it.source !== "slave";
    const verb = it.state === "unloaded" ? "load" : "unload";
    const label = { unloaded: "Load", loading: "Cancel" }[it.state] ?? "Unload";
    return [
      action("Logs", () => openLog(it.public_id ?? it.local_id, it.node_id)),
      isHere &&
        it.filename &&
        action(
          "Manage",
          reporting(() => openModel(it, relist)),
        ),
      action(label, order(verb, it), {
        kind: "steady",
        disabled: !it.available,
        "aria-busy": pending.get(placeOf(it)) === verb && "true",
      }),
    ];
  }

  function status(it) {
    if (it.asset_failure) return [state("failed", "files missing"), cause(it.asset_failure)];
    if (it.problem) return [state("failed", "broken"), cause(it.problem)];
    if (it.failure && it.state !== "loading") {
      const { kind, at, message } = it.failure;
      return [h("div.row", state(kind), h("small", date(at))), cause(message)];
    }
    if (it.asset_state === "unresolved" && it.state === "unloaded")
      return state("unresolved", "files come at first load");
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

  const survey = () => Promise.all([listModels(), get("engines/missing").then((it) => it.data)]);
  return {
    seconds: 1,
    async load() {
      const [status, pulls, tunings, surveyed] = await Promise.all([
        get("runtimes"),
        get("pulls"),
        isAdmin && getIfAllowed("tunings"),
        !models && survey(),
      ]);
      isAdmin = Boolean(tunings);
      // The list can be long, so it is asked for only when something has happened, and now and then.
      const happenings = JSON.stringify([
        status.runtimes.map((it) => [it.model, it.state]),
        status.failures.map((it) => it.at),
        status.queue.length,
        status.transfers.length,
        pulls.data.map((it) => [it.state, it.model]),
        pending.size,
      ]);
      const awaitsANode = pending.size > 0 && models.some((it) => it.source === "slave");
      if (happenings !== seen || Date.now() - modelsAt > 5000 || awaitsANode) {
        [models, missing] = surveyed || (await survey());
        [seen, modelsAt] = [happenings, Date.now()];
      }
      return { models, missing, status, pulls: pulls.data, tunings: tunings?.data ?? [] };
    },
    actions: () =>
      h(
        "div.row",
        button("Find a model", () => openSearch(refresh)),
        button("Pull a model", () => openPull(refresh), { kind: "primary", icon: "download" }),
      ),
    render: ({ models, missing, status, pulls, tunings }) => [
      h(
        "div.stack",
        engineOffers(missing, pulls, refresh),
        progressCard(pulls, status.transfers, relist),
        tuningCard(tunings, refresh),
      ),
      models.length
        ? h("div.stacked", list(columns, models))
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
            status.problems.map((it) => h("li", h("span", withCommands(it)))),
          ),
        ),
    ],
  };
};
