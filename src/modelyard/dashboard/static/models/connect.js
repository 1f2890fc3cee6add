// The second step of Add Model: connecting to a provider, and picking its models.

import { post } from "../api.js";
import { h, show } from "../ui/dom.js";
import { fieldsOf, fold, grid } from "../ui/fields.js";
import { plural, tokens } from "../ui/format.js";
import { badge, button, mono, muted, notice, nothing } from "../ui/widgets.js";
import { review } from "./review.js";
import { cardFields, deliveryFields, keyFields, pricingFields, titled } from "./settings.js";

const USUAL_PORTS = { ollama: 11434, "llama-cpp": 8080, "lm-studio": 1234, koboldcpp: 5001, sglang: 30000 };
const MOST_SHOWN = 200;

export function connect(dialog, { catalog, config, storedKeys, onApplied }, provider) {
  const ref = { provider: provider.id };
  const ownKeys = storedKeys.filter((it) => !provider.base_url || it.address.startsWith(provider.base_url));
  if (provider.base_url && ownKeys.length) ref.api_key_stored = ownKeys.at(-1).name;
  const served = catalog.models.filter((it) => it.served[provider.id]);
  const builtIn = new Map(served.map((it) => [it.served[provider.id].id, it]));
  const [discovered, chosen] = [new Set(), new Set()];
  const [shared, card, extras] = [{}, {}, { isDefault: !config.default_model }];
  const [outcome, list] = [h("div.outcome", { role: "status" }), h("div.choices")];
  const typed = h("input", {
    placeholder: "Filter, or type a model ID",
    "aria-label": "Model ID",
    spellcheck: "false",
    autocapitalize: "off",
    oninput: () => {
      hasPickedByFilter = false;
      draw();
    },
    onkeydown: (event) => {
      if (event.key !== "Enter") return;
      event.preventDefault();
      if (isWholeId()) addTyped();
    },
  });
  let hasPickedByFilter = false;

  function matching() {
    const filter = typed.value.trim().toLowerCase();
    const ids = new Set([...chosen, ...discovered, ...builtIn.keys()]);
    return [...ids].filter((id) => id.toLowerCase().includes(filter));
  }

  /** Text that is only a part of listed IDs may be a filter. */
  function isWholeId() {
    const ids = matching();
    return !ids.length || ids.includes(typed.value.trim());
  }

  function addTyped() {
    if (typed.value.trim()) chosen.add(typed.value.trim());
    typed.value = "";
    draw();
  }

  function choice(id) {
    const entry = builtIn.get(id);
    const onchange = (event) => {
      chosen[event.target.checked ? "add" : "delete"](id);
      hasPickedByFilter = true;
    };
    return h(
      "label.check",
      h("input", { type: "checkbox", checked: chosen.has(id), onchange }),
      mono(id),
      entry && muted(`${tokens(entry.context)} context`),
      entry?.served[provider.id].needs_deployment_name &&
        badge("your deployment must have this name", "warn"),
      entry && badge("built-in"),
      discovered.has(id) && badge("discovered", "good"),
    );
  }

  function draw() {
    const [filter, ids] = [typed.value.trim(), matching()];
    const hint = filter ? "Press Enter to add this ID." : "Connect to list its models, or type an ID above.";
    list.replaceChildren(...(ids.length ? ids.slice(0, MOST_SHOWN).map(choice) : [nothing(hint)]));
    if (ids.length > MOST_SHOWN) list.append(nothing(`Type to find the other ${ids.length - MOST_SHOWN}.`));
  }

  async function discover({ currentTarget: pressed }) {
    pressed.ariaBusy = "true";
    discovered.clear();
    try {
      for (const id of (await post("providers/discover", ref)).data) discovered.add(id);
      if (discovered.size === 1 && !chosen.size) chosen.add([...discovered][0]);
      show(outcome, h("span.state.good", `Connected: ${plural(discovered.size, "model")}`));
    } catch (error) {
      show(outcome, notice("warn", error.message, " You can still type a model ID below."));
    }
    pressed.ariaBusy = null;
    draw();
  }

  function modelFor(id) {
    const entry = builtIn.get(id);
    const isNamedByCatalog = entry && !entry.served[provider.id].needs_deployment_name;
    const model = {
      name: (extras.prefix ?? "") + id,
      catalog: entry?.id,
      provider_model_id: isNamedByCatalog ? null : id,
      backend_refs: [ref],
      reasoning: extras.family && !entry ? { family: extras.family } : null,
      ...shared,
    };
    return { model, card: Object.keys(card).length ? card : null };
  }

  const field = fieldsOf(ref);
  const example = provider.base_url ?? `http://127.0.0.1:${USUAL_PORTS[provider.id] ?? 8000}/v1`;
  draw();
  dialog.show({
    title: `Connect ${provider.title}`,
    body: [
      grid(
        field("Address", "base_url", {
          placeholder: example,
          required: !provider.base_url,
          autofocus: !provider.base_url,
          full: true,
        }),
        keyFields(ref, ownKeys),
        provider.has_api_version && field("API version", "api_version", { placeholder: "2024-10-21" }),
      ),
      h("div.row", button("Connect", discover), outcome),
      titled("Models", h("div.row.spread", typed, button("Add ID", addTyped)), list),
      fold(
        "Advanced settings",
        false,
        grid(
          fieldsOf(extras)("Name prefix", "prefix", { placeholder: `${provider.id}/` }),
          fieldsOf(extras)("Reasoning family", "family", {
            choices: catalog.families,
            placeholder: "None",
            hint: "Built-in models bring their own.",
          }),
          fieldsOf(extras)("Make the first of them the default model", "isDefault", { kind: "switch" }),
        ),
        titled("Routing metadata", cardFields(card)),
        titled("Pricing", pricingFields(shared)),
        titled("Delivery", deliveryFields(shared, catalog)),
      ),
    ],
    action: "Review",
    submit() {
      const text = typed.value.trim();
      if (text && !hasPickedByFilter) {
        if (!isWholeId())
          throw new Error(`Is "${text}" a model's whole ID? Press Add ID if so. If not, pick a model or clear it.`);
        addTyped();
      }
      if (!chosen.size) throw new Error("Pick at least one model, or type its ID.");
      const put = [...chosen].map(modelFor);
      return review(dialog, { put, default: extras.isDefault ? put[0].model.name : null }, config, onApplied);
    },
  });
}
