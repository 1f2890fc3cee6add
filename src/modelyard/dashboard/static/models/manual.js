// Manual setup: every field of a provider model. Editing uses it too.

import { get } from "../api.js";
import { h } from "../ui/dom.js";
import { HIDDEN, fieldsOf, fold, grid } from "../ui/fields.js";
import { button } from "../ui/widgets.js";
import { NEW_ITEM, merged, tracked } from "./merge.js";
import { review } from "./review.js";
import { cardFields, deliveryFields, keyFields, pricingFields, titled } from "./settings.js";

function reasoningFields(model, catalog) {
  const field = (label, key, options) => fieldsOf(model)(label, `reasoning.${key}`, options);
  return [
    h(
      "p.muted",
      "A catalog model brings its own. Otherwise name a built-in family, or define one with the other fields.",
    ),
    grid(
      field("Built-in family", "family", { choices: catalog.families, placeholder: "None", full: true }),
      field("Type", "type", { choices: catalog.choices.reasoning.type, placeholder: "None" }),
      field("Parameter", "parameter", { placeholder: "reasoning_effort" }),
      field("Levels", "levels", { kind: "list", placeholder: "low, medium, high" }),
      field("Default level", "default"),
      field("Modes", "modes", { kind: "list", placeholder: "enabled, disabled" }),
      field("Default mode", "default_mode", { choices: catalog.choices.reasoning.default_mode }),
      field("Value when disabled", "disabled"),
      field("Activation parameter", "activation_parameter"),
      field("Effort flags", "effort_flags", { kind: "pairs", placeholder: "level: flag", full: true }),
    ),
  ];
}

function backendFields(ref, { catalog, storedKeys }, onRemove) {
  const field = fieldsOf(ref);
  const addressKey = "endpoint" in ref ? "endpoint" : "base_url";
  const hidesHeaders = Object.values(ref.extra_headers ?? {}).includes(HIDDEN);
  return h(
    "div.backend",
    grid(
      field("Provider", "provider", {
        choices: ["local", ...catalog.providers.map((it) => it.id)],
        placeholder: "vllm",
      }),
      field("Address", addressKey, { placeholder: "The provider's own, or http://host:8000/v1" }),
      keyFields(ref, storedKeys),
    ),
    fold(
      "More",
      false,
      grid(
        field("Backend name", "name"),
        field("Weight", "weight", { kind: "number", placeholder: "1" }),
        field("Protocol", "protocol", { choices: catalog.choices.backend.protocol }),
        field("API version", "api_version"),
        field("Auth header", "auth_header"),
        field("Auth prefix", "auth_prefix"),
        field("Chat path", "chat_path", { full: true }),
        field("Extra headers", "extra_headers", {
          kind: "pairs",
          placeholder: "Name: value",
          full: true,
          hint: hidesHeaders
            ? `${HIDDEN} keeps the value that the file has.`
            : "Write a secret as ${VARIABLE}.",
        }),
      ),
    ),
    button("Remove backend", onRemove, { kind: "quiet" }),
  );
}

/** `written` is the answer of GET /config/model, for a model that exists. */
export function manualSetup(dialog, context, written) {
  const { catalog, config, onApplied } = context;
  const opened = structuredClone(written);
  const model = tracked(written?.model) ?? { name: "", backend_refs: [{ provider: "openai-compatible" }] };
  const card = written?.card ?? {};
  const hadCard = Boolean(written?.card);
  const replaces = written && String(model.name);
  const choice = { isDefault: written?.is_default };
  const field = fieldsOf(model);
  const backends = h("div.stack");
  const addButton = button("Add backend", addReplica, { icon: "plus" });

  function addBackend(ref) {
    const node = backendFields(ref, context, () => {
      model.backend_refs.splice(model.backend_refs.indexOf(ref), 1);
      node.remove();
      addButton.focus();
    });
    backends.append(node);
  }
  function addReplica() {
    const ref = { ...NEW_ITEM, provider: model.backend_refs?.[0]?.provider ?? "openai-compatible" };
    (model.backend_refs ??= []).push(ref);
    addBackend(ref);
    backends.lastChild.querySelector("input").focus();
  }
  model.backend_refs?.forEach(addBackend);

  async function edit() {
    // A model that was removed meanwhile is added again.
    const unlessGone = (error) => (error.status === 400 ? null : Promise.reject(error));
    const current = written && (await get("config/model", { name: replaces }).catch(unlessGone));
    const wanted = current ? merged(opened.model, model, current.model) : model;
    const wantedCard = current ? merged(opened.card ?? {}, card, current.card ?? {}) : card;
    const hasCard = current?.card || Object.keys(wantedCard).length > 0;
    const becomesDefault = choice.isDefault && !written?.is_default;
    return {
      put: [{ model: wanted, card: hasCard ? wantedCard : null, replaces: current && replaces }],
      revision: current?.revision,
      default: becomesDefault ? wanted.name : null,
    };
  }

  dialog.show({
    title: written ? `Edit ${replaces}` : "Manual setup",
    body: [
      grid(
        field("Name", "name", {
          required: true,
          autofocus: true,
          hint: "What clients and decisions ask for.",
        }),
        field("Provider model ID", "provider_model_id", {
          placeholder: written && !model.catalog && replaces,
          hint: "What the provider calls it, or a .kcpps ID.",
        }),
        field("Catalog", "catalog", {
          suggestions: catalog.models.map((it) => it.id),
          hint: "Leave empty for an unlisted model.",
        }),
        field("API format", "api_format", { choices: catalog.choices.model.api_format }),
        !choice.isDefault && fieldsOf(choice)("Make it the default model", "isDefault", { kind: "switch" }),
      ),
      titled("Backends", backends, addButton),
      fold("Reasoning", model.reasoning, reasoningFields(model, catalog)),
      fold("Routing metadata", hadCard, cardFields(card)),
      fold("Pricing", model.pricing, pricingFields(model)),
      fold("Delivery", model.reliability, deliveryFields(model, catalog)),
    ],
    action: "Review",
    submit: () => review(dialog, edit, config, onApplied),
  });
}
