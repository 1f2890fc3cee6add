import { get } from "../api.js";
import { editDecision } from "../decisions/decision.js";
import { editGroup } from "../decisions/group.js";
import { wording } from "../decisions/wording.js";
import { review } from "../models/review.js";
import { h } from "../ui/dom.js";
import { words } from "../ui/format.js";
import { reporting } from "../ui/overlays.js";
import { badge, button, card, empty, filteredTable, linkButton, mono, muted, notice } from "../ui/widgets.js";

const SELECTOR_FAILURES = {
  fail: "the request is refused",
  skip: "it is skipped",
  fallback: "it falls back",
};

const PRIVACY =
  "Whatever its place here, a match takes the request from any decision above that has a model which is not private.";

function rule(it) {
  if (it.type) {
    const onError = it.on_error && badge(`if unreadable, ${wording(it.on_error)}`, "warn");
    return h("div.leaf", badge(words(it.type), "info"), mono(it.name), muted(it.meaning), onError);
  }
  if (!it.conditions.length) return h("div.leaf", it.operator === "AND" ? "always" : "never");
  if (it.conditions.length === 1 && it.operator !== "NOT") return rule(it.conditions[0]);
  return h("div.branching", h("b", wording(it.operator)), h("div", it.conditions.map(rule)));
}

function clause(word, ...content) {
  return h("div.clause", h("span", word), h("div", content));
}

function destination({ models, weights, model_tiers: tiers, algorithm, falls_back }, defaultModel) {
  const isWeighted = algorithm === "static" && weights.some((it) => it !== null);
  const isInOrder = algorithm === "static" && !isWeighted;
  const next = falls_back ? "if that fails" : "if that does not qualify";
  const names = (models.length ? models : [defaultModel ?? "no model"]).map((name, index) => [
    index > 0 && muted(isInOrder || tiers[index] > tiers[index - 1] ? next : "or"),
    h("code", name, isWeighted && ` × ${weights[index] ?? 1}`),
  ]);
  const method = `by ${isWeighted ? "weight" : words(algorithm)}${falls_back ? ", falling back" : ""}`;
  return h("div.chips", names, !isInOrder && muted(method));
}

function decision(it, recipe, defaultModel, isUnreachable, tools) {
  const overrules = it.private_only && it.rules;
  const reach = recipe === "default" && " It also holds for requests that name a model or a group.";
  return h(
    "li.decision",
    h(
      "div",
      h("h3.mono", it.name),
      h("small", it.tier > 0 && `Tier ${it.tier} · `, `Priority ${it.priority}`),
      isUnreachable && !overrules && h("p", badge("never wins: one above takes every request", "warn")),
      it.description && h("p.muted", it.description),
      tools && h("div.tools", tools),
    ),
    h(
      "div.stack",
      clause("When", it.rules ? rule(it.rules) : "no decision above matches"),
      it.on_unknown && clause("", h("small", `If a signal cannot be read, ${wording(it.on_unknown)}.`)),
      it.plugins.includes("fast_response")
        ? clause("Answer", "with a fixed reply, from no model")
        : clause("Send to", destination(it, defaultModel)),
      it.on_error && clause("", h("small", `If the algorithm fails, ${SELECTOR_FAILURES[it.on_error]}.`)),
      (it.private_only || it.plugins.length > 0) &&
        clause(
          "With",
          h(
            "div.chips",
            it.private_only && badge("private models only", "good"),
            it.plugins.map((name) => badge(words(name))),
          ),
        ),
      overrules && clause("", h("small", PRIVACY, reach)),
    ),
  );
}

function namesFor(recipe, { routed_names }) {
  if (recipe.entrypoints.length || recipe.name !== "default") return recipe.entrypoints;
  return routed_names.toSorted((a, b) => (b === "auto") - (a === "auto")).slice(0, 1);
}

function members({ models, algorithm, fallbacks }) {
  const hasWeights = models.some((it) => it.weight !== 1);
  return h(
    "div.chips",
    models.map((it) => h("code", it.model, hasWeights && ` × ${it.weight}`)),
    algorithm !== "static" && muted(`by ${words(algorithm)}`),
    fallbacks.map((name) => [muted("then"), h("code", name)]),
  );
}

export const decisionsPage = ({ redraw, refresh }) => {
  const groupList = filteredTable(
    "model groups",
    (it) => [it.name, ...it.models.map((each) => each.model)].join(" "),
    redraw,
  );
  const context = (config) => ({ config, onApplied: refresh });
  const action = (config, label, open, more) =>
    button(label, reporting(open), { disabled: Boolean(config.read_only), ...more });
  const addDecision = (config, target, more) =>
    action(config, "Add decision", () => editDecision(context(config), target), { icon: "plus", ...more });

  function tools(config, name, edit, removal, askedOf) {
    const remove = () => review(null, removal, config, refresh, { askedOf });
    return [
      action(config, "Edit", edit, { kind: "quiet", "aria-label": `Edit ${name}` }),
      action(config, "Remove", remove, { kind: "quiet", "aria-label": `Remove ${name}` }),
    ];
  }

  function recipeCard(it, data) {
    const { config, default_model, groups } = data;
    const names = namesFor(it, data);
    const target = { recipe: it.name, askedOf: names[0] ?? "auto" };
    const rivals = it.strategy === "confidence" ? "tier" : "tier and priority";
    const order = `The first match from the top wins, or the surest in its ${rivals} if all have scores of one kind`;
    // A group that is the default comes last as a decision, which is not in the file.
    const written = it.decisions.filter(({ name }) => !groups.some((group) => group.recipe === name));
    const catchAll = written.findIndex((each) => !each.rules);
    const toolsOf = ({ name: replaces }) =>
      tools(
        config,
        replaces,
        () => editDecision(context(config), { ...target, replaces }),
        { decisions: [{ recipe: it.name, decision: null, replaces }] },
        target.askedOf,
      );
    const row = (each, index) =>
      decision(each, it.name, default_model, catchAll >= 0 && index > catchAll, toolsOf(each));
    return card(
      `Recipe ${it.name}`,
      [
        h(
          "div.chips.recipe-order",
          muted(order, names.length > 0 && ". For requests to"),
          names.map((name) => h("code", name)),
        ),
        h("ol.decisions", written.map(row)),
        default_model && catchAll < 0 && h("footer", muted("Otherwise "), h("code", default_model)),
      ],
      it.name !== "default" && addDecision(config, target, { "aria-label": `Add decision to ${it.name}` }),
    );
  }

  function groupColumns(config) {
    const removal = (name) => ({ groups: [{ name, group: null }] });
    const toolsOf = ({ name }) =>
      tools(config, `group ${name}`, () => editGroup(context(config), name), removal(name));
    return [
      ["Group", (it) => mono(it.name)],
      ["Models", members],
      ["", toolsOf, "actions"],
    ];
  }

  return {
    seconds: 10,
    async load() {
      const [config, routing] = await Promise.all([get("config"), get("decisions")]);
      const ofGroups = new Set(routing.groups.map((it) => it.recipe));
      return { ...routing, config, recipes: routing.recipes.filter((it) => !ofGroups.has(it.name)) };
    },
    actions: ({ config, recipes }) =>
      h(
        "div.row",
        recipes.length > 0 && linkButton("Try a prompt", "#/playground"),
        action(config, "Add group", () => editGroup(context(config)), { icon: "plus" }),
        addDecision(config, { recipe: "default", askedOf: "auto" }, { kind: "primary" }),
      ),
    render: (data) => [
      data.config.read_only && notice("warn", h("b", "Read-only. "), data.config.read_only),
      data.recipes.map((it) => recipeCard(it, data)),
      data.groups.length > 0 && groupList(groupColumns(data.config), data.groups),
      !data.recipes.length &&
        !data.groups.length &&
        empty(
          "decisions",
          "No decisions or groups yet",
          "A decision picks the model for a request to auto, by what the request is. " +
            "A group is one name for several models that share its requests and stand in for each other.",
        ),
    ],
  };
};
