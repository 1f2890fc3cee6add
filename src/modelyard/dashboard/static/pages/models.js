import { get } from "../api.js";
import { manualSetup } from "../models/manual.js";
import { chooseProvider } from "../models/providers.js";
import { review } from "../models/review.js";
import { h } from "../ui/dom.js";
import { exactMoney, plural, tokens, words } from "../ui/format.js";
import { openDialog, reporting } from "../ui/overlays.js";
import {
  badge,
  button,
  empty,
  filteredTable,
  linkButton,
  mono,
  muted,
  notice,
  twoLines,
} from "../ui/widgets.js";

function price({ pricing }) {
  if (!pricing) return muted("–");
  return [pricing.prompt_per_1m, pricing.completion_per_1m]
    .map((it) => exactMoney(it, pricing.currency))
    .join(" / ");
}

function provider({ backends: [first, ...others] }) {
  if (!first) return muted("–");
  return twoLines(first.provider, others.length ? plural(others.length + 1, "replica") : first.url);
}

export const modelsPage = ({ query, redraw, refresh }) => {
  const list = filteredTable(
    "models",
    (it) => `${it.name} ${it.catalog ?? ""} ${it.backends[0]?.provider}`,
    redraw,
  );
  let opensAdd = query.has("add");
  if (opensAdd) history.replaceState(null, "", "#/models");

  async function contextFor(config) {
    const [catalog, keys] = await Promise.all([get("catalog"), get("config/keys")]);
    return { catalog, config, storedKeys: keys.data, onApplied: refresh };
  }
  const add = (config) =>
    reporting(async () => {
      const context = await contextFor(config);
      chooseProvider(openDialog(), context);
    });
  const edit = (config, name) =>
    reporting(async () => {
      const [context, written] = await Promise.all([contextFor(config), get("config/model", { name })]);
      manualSetup(openDialog(), context, written);
    });
  const addButton = (config) =>
    button("Add Model", add(config), { kind: "primary", icon: "plus", disabled: Boolean(config.read_only) });

  function columns(config) {
    const name = (it) => [
      mono(it.name),
      it.name === config.default_model && badge("default", "accent"),
      it.private && badge("private"),
      // Beside the name, since a phone has no room for the provider's column.
      !it.backends.length && badge("no backend", "bad"),
      it.backends.some((each) => each.lacks_key) && badge("no key", "bad"),
    ];
    const action = (label, it, handler) =>
      button(label, handler, {
        kind: "quiet",
        disabled: Boolean(config.read_only),
        "aria-label": `${label} ${it.name}`,
      });
    const removal = (it) => reporting(() => review(null, { remove: [it.name] }, config, refresh));
    const upstream = (it) => it.catalog ?? (it.backends[0]?.model !== it.name && it.backends[0]?.model);
    const abilities = (it) => it.capabilities.filter((name) => /tools|reasoning|image|audio/.test(name));
    return [
      ["Name", (it) => twoLines(name(it), upstream(it))],
      ["Provider", provider, "wide"],
      [
        "Capabilities",
        (it) =>
          h(
            "div.chips",
            abilities(it).map((name) => badge(words(name))),
          ),
        "wide",
      ],
      ["Context", (it) => tokens(it.context_window), "number wide"],
      ["In / out per 1M", price, "number wide"],
      [
        "",
        (it) => [
          linkButton("Try", `#/playground?${new URLSearchParams({ model: it.name })}`, "quiet"),
          action("Edit", it, edit(config, it.name)),
          action("Remove", it, removal(it)),
        ],
        "actions",
      ],
    ];
  }

  return {
    seconds: 10,
    async load() {
      const [config, models] = await Promise.all([get("config"), get("backends")]);
      if (opensAdd && !config.read_only) add(config)();
      opensAdd = false;
      return { config, models: models.data };
    },
    actions: ({ config }) => addButton(config),
    render: ({ config, models }) => [
      config.read_only && notice("warn", h("b", "Read-only. "), config.read_only),
      models.length
        ? list(columns(config), models)
        : empty(
            "models",
            "No provider models yet",
            "Add a hosted API or a server of your own. Models that run on this machine are under Local models.",
            linkButton("Local models", "#/local"),
          ),
    ],
  };
};
