import { download, get, remove, send } from "../api.js";
import { editText } from "../config/editor.js";
import { review } from "../models/review.js";
import { h } from "../ui/dom.js";
import { date } from "../ui/format.js";
import { openDialog, reporting } from "../ui/overlays.js";
import { badge, button, card, mono, muted, notice, nothing, table, twoLines } from "../ui/widgets.js";

const LINES_AT_ONCE = 200;
const exported = () => send("GET", "router/v1/config/export");

function line(text, index) {
  const [, indent, key, value, comment] = text.match(/^([\s-]*)([\w./-]+:(?=\s|$))?(.*?)((?:(?<!\S)#.*)?)$/s);
  return h("div", h("i", String(index + 1)), indent, key && h("b", key), value, comment && h("em", comment));
}

function source({ text, instead }, limit, showMore) {
  if (instead) return nothing(instead);
  const lines = text.trimEnd().split(/\r?\n/);
  return [
    h("div.code", { tabindex: 0 }, lines.slice(0, limit).map(line)),
    lines.length > limit && h("footer", button("Show more", showMore)),
  ];
}

export const configPage = ({ refresh, redraw }) => {
  let limit = LINES_AT_ONCE;
  let file = { instead: "Reading the file…" };

  function forget({ name, address }) {
    const dialog = openDialog({ size: "small" });
    dialog.show({
      title: `Delete the key ${name}?`,
      body: h("p", `Earlier versions that use it will reach ${address} without a key.`),
      action: "Delete",
      isDangerous: true,
      submit: () =>
        remove(`config/keys/${encodeURIComponent(name)}`)
          .then(dialog.close)
          .then(refresh),
    });
  }

  function versionsCard(versions, config) {
    const action = (label, it, open) =>
      button(label, reporting(open), {
        kind: "quiet",
        disabled: Boolean(config.read_only),
        "aria-label": `${label} version ${it.number}`,
      });
    const columns = [
      ["Version", (it) => twoLines(`Before: ${it.replaced_by}`, `${it.number} · ${date(it.replaced_at)}`)],
      [
        "",
        (it) => [
          action("Edit", it, () => editText(config, refresh, it.number)),
          action("Restore", it, () => review(null, { restore: it.number }, config, refresh)),
        ],
        "actions",
      ],
    ];
    return card(
      "Earlier versions",
      versions.length ? table(columns, versions) : nothing("Each edit keeps the text that it replaces."),
    );
  }

  function keysCard(keys) {
    const use = (it) =>
      it.models.length ? muted("in use") : button("Delete", () => forget(it), { kind: "quiet" });
    const columns = [
      ["Key", (it) => twoLines(mono(it.name), it.address)],
      ["", use, "actions"],
    ];
    return card(
      "Stored provider keys",
      keys.length ? table(columns, keys) : nothing("Keys typed here are kept apart from the config."),
    );
  }

  return {
    async load() {
      // A long file takes a while to read, so the page does not wait for it.
      exported()
        .then(
          async (response) => ({ text: await response.text() }),
          (error) => ({ instead: error.message }),
        )
        .then((read) => redraw((file = read)));
      const [config, versions, keys] = await Promise.all(
        ["config", "config/versions", "config/keys"].map((path) => get(path)),
      );
      return { config, versions: versions.data, keys: keys.data };
    },
    actions: ({ config }) =>
      h(
        "div.row",
        button(
          "Export",
          reporting(() => download("config.yaml", exported())),
          { icon: "download" },
        ),
        button(
          "Edit",
          reporting(() => editText(config, refresh)),
          { kind: "primary", disabled: Boolean(config.read_only) },
        ),
      ),
    render: ({ config, versions, keys }) => [
      config.read_only && notice("warn", h("b", "Read-only. "), config.read_only),
      !config.is_named &&
        notice(
          "info",
          "No --config was given. Edits are saved to ",
          mono(config.file),
          ", which modelyard reads whenever it is started that way.",
        ),
      config.warnings.map((warning) => notice("warn", warning)),
      h(
        "div.split",
        card(
          config.file,
          source(file, limit, () => redraw((limit += 5 * LINES_AT_ONCE))),
          config.is_refused ? h("div.row", badge("not serving", "bad")) : muted("Secrets are hidden"),
        ),
        h("div.stack", versionsCard(versions, config), keysCard(keys)),
      ),
    ],
  };
};
