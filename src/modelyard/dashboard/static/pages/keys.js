import { get } from "../api.js";
import { AUDIT_COLUMNS, auditText } from "../keys/audit.js";
import { keyColumns, openKey } from "../keys/keys.js";
import { openTeam, teamColumns } from "../keys/teams.js";
import { h } from "../ui/dom.js";
import { reporting } from "../ui/overlays.js";
import { button, empty, filteredTable, muted, segments } from "../ui/widgets.js";

const VIEWS = [
  ["key", "Keys"],
  ["team", "Teams"],
  ["audit", "Audit log"],
];
const ENTRIES_AT_ONCE = 1000;

export const keysPage = ({ redraw, refresh }) => {
  let [view, older] = ["key", null];
  const textOf = (it) =>
    [it.name, it.hint, it.team, it.state, it.admin && "admin", it.keys].filter(Boolean).join(" ");
  const lists = {
    key: filteredTable("keys", textOf, redraw),
    team: filteredTable("teams", textOf, redraw),
    audit: filteredTable("entries", auditText, redraw),
  };

  async function load() {
    const shown = view;
    if (shown === "audit")
      return { shown, ...(await get("audit", { limit: ENTRIES_AT_ONCE, before: older })) };
    const [keys, teams, access, usage] = await Promise.all([
      get("keys"),
      get("teams"),
      get("access"),
      get("usage", { by: shown, limit: 100_000 }),
    ]);
    return {
      shown,
      access,
      keys: keys.data.toSorted((a, b) => Boolean(a.revoked_at) - Boolean(b.revoked_at)),
      teams: teams.data,
      usage: new Map(usage.data.map((it) => [it[shown], it])),
    };
  }

  function keysView(data) {
    const inDocument = "Keys that are written in the config are not listed here.";
    if (data.keys.length) return [lists.key(keyColumns(data, refresh), data.keys), muted(inDocument)];
    const now = data.access.needs_key ? inDocument : "Clients need none until you make one.";
    return empty("key", "No stored keys", `A key gives a person or an app its own budget and limits. ${now}`);
  }

  const teamsView = (data) =>
    data.teams.length
      ? lists.team(teamColumns(data, refresh), data.teams)
      : empty("key", "No teams", "The keys of a team share its budget and limits, and keep to its models.");

  function auditView({ data: entries, has_more: hasMore }) {
    if (!entries.length)
      return empty("config", "Nothing has changed yet", "Changes to keys, teams and the config show here.");
    const turn = (label, before) => button(label, () => refresh((older = before)));
    return lists.audit(
      AUDIT_COLUMNS,
      entries,
      older && turn("Newest", null),
      hasMore && turn("Older", entries.at(-1).id),
    );
  }

  function actions(data) {
    const open = () => (data.shown === "key" ? openKey(data, refresh) : openTeam(refresh));
    return h(
      "div.row",
      segments("Show", VIEWS, view, (it) => refresh((view = it))),
      data.shown !== "audit" &&
        button(`New ${data.shown}`, reporting(open), { kind: "primary", icon: "plus" }),
    );
  }

  const views = { key: keysView, team: teamsView, audit: auditView };
  return { seconds: 10, load, actions, render: (data) => h("div.stack.access", views[data.shown](data)) };
};
