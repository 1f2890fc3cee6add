// The stored keys: their list, and making, editing, rotating and revoking one.

import { gatewayUrl, post, remove, replaceKey } from "../api.js";
import { h } from "../ui/dom.js";
import { fieldsOf, grid } from "../ui/fields.js";
import { date } from "../ui/format.js";
import { openDialog, toast } from "../ui/overlays.js";
import { badge, mono, notice, snippet, twoLines } from "../ui/widgets.js";
import { bodyFields, isSpent, openTerms, pathOf, rowAction, termsColumns } from "./terms.js";

const EXPIRY_HINT = "A duration such as 30d, a date such as 2030-01-31, or never.";

const isOwn = (key, access) => key.admin && key.state === "active" && key.name === access.key;
const byLink = () => [
  "On the gateway's machine, ",
  h("code", "modelyard dashboard"),
  " always prints a link that signs in.",
];

function showOnce({ key, name, admin }, note) {
  const dialog = openDialog({ interrupts: true, loss: "The secret cannot be shown again." });
  dialog.show({
    title: `Secret for ${name}`,
    body: [
      notice("warn", "Copy it now. It is shown only this once."),
      h("div.secret", snippet(key)),
      h(
        "p.muted",
        "Give it to a client as its API key, with the base URL ",
        h("code", `${gatewayUrl}v1`),
        ".",
      ),
      admin && h("p.muted", "It also signs in to this dashboard. ", byLink()),
      note && h("p", note),
    ],
    action: "I have copied it",
    submit: dialog.close,
  });
}

function firstKeyWarning({ needs_key: needsKey, trusts_lan: trustsLan }) {
  const who = trustsLan ? "every client outside your local network" : "every client, on this machine too,";
  return (
    !needsKey && [
      `Once there is a key that is not an admin's, ${who} needs one, even if that key is revoked later. `,
      "You stay signed in. ",
      byLink(),
    ]
  );
}

export function openKey({ teams, access }, refresh, old) {
  const expiry = old?.expires_at ? date(old.expires_at) : "never";
  return openTerms({
    kind: "key",
    old,
    warning: old
      ? isOwn(old, access) && "You are signed in with this key. If it expires, you are signed out."
      : firstKeyWarning(access),
    own: (field) => [
      field("Team", "team", { choices: teams.map((it) => it.name), placeholder: "None" }),
      field("Expires", "expires", { placeholder: expiry, hint: EXPIRY_HINT }),
      !old && field("Admin: it also opens this dashboard and the control API", "admin", { kind: "switch" }),
    ],
    saved(answer) {
      if (old) toast(`Saved ${old.name}.`);
      else showOnce(answer);
      refresh();
    },
  });
}

async function openRotation(key, { access }, refresh) {
  const { overlap } = await bodyFields("keys/{name}/rotate");
  const rotation = { overlap: overlap.default };
  const field = fieldsOf(rotation);
  const dialog = openDialog({ size: "small" });
  dialog.show({
    title: `Rotate ${key.name}`,
    body: [
      h("p.muted", "It gets a new secret, and keeps its terms and its spending."),
      grid(
        field("The old secret works for", "overlap", {
          full: true,
          required: true,
          autofocus: true,
          hint: "Such as 15m or 7d. Give 0 if it has leaked.",
        }),
        key.state === "expired" &&
          field("Expires", "expires", { full: true, required: true, hint: EXPIRY_HINT }),
      ),
    ],
    action: "Rotate",
    async submit() {
      const answer = await post(`${pathOf("key", key.name)}/rotate`, rotation);
      if (isOwn(key, access)) replaceKey(answer.key);
      dialog.close();
      showOnce(answer, isOwn(key, access) && "This browser is now signed in with it.");
      refresh();
    },
  });
}

function openRevocation(key, { access }, refresh) {
  const dialog = openDialog({ size: "small" });
  const lockOut =
    "You are signed in with this key, so revoking it would lock you out. " +
    "Sign in with another admin key first. If this one has leaked, rotate it.";
  dialog.show({
    title: `Revoke ${key.name}?`,
    body: isOwn(key, access)
      ? notice("warn", lockOut)
      : h("p", "Whatever uses it is refused from now on. This cannot be undone. Its usage is kept."),
    action: "Revoke",
    isDangerous: true,
    isBlocked: isOwn(key, access),
    async submit() {
      await remove(pathOf("key", key.name));
      dialog.close();
      toast(`Revoked ${key.name}.`);
      refresh();
    },
  });
}

export function keyColumns(data, refresh) {
  const teams = new Map(data.teams.map((it) => [it.name, it]));
  const name = (key) =>
    twoLines(
      [
        mono(key.name),
        key.admin && badge("admin", "accent"),
        isOwn(key, data.access) && badge("you", "info"),
        key.state !== "active" && badge(key.state, "bad"),
        key.state === "active" && isSpent(teams.get(key.team)) && badge("team's budget used up", "bad"),
      ],
      [
        `…${key.hint}`,
        key.team && ` · team ${key.team}`,
        key.revoked_at
          ? ` · revoked ${date(key.revoked_at)}`
          : key.expires_at && ` · until ${date(key.expires_at)}`,
        key.former_secrets.map((it) => h("div", `…${it.hint} works until ${date(it.ends_at)}`)),
      ],
    );
  const actions = (key) =>
    !key.revoked_at && [
      rowAction("Edit", key, () => openKey(data, refresh, key)),
      rowAction("Rotate", key, () => openRotation(key, data, refresh)),
      rowAction("Revoke", key, () => openRevocation(key, data, refresh)),
    ];
  return termsColumns("Key", name, data.usage, actions);
}
