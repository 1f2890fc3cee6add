import { get } from "../api.js";
import { h } from "../ui/dom.js";
import { words } from "../ui/format.js";
import { badge, card, empty, linkButton, mono, muted, snippet } from "../ui/widgets.js";

const OPERATORS = { AND: "all of", OR: "any of", NOT: "not" };
const EXAMPLE = `routing:
  signals:
    keywords:
      - {name: code, keywords: [python, traceback]}
  decisions:
    - name: coding
      rules: {type: keyword, name: code}
      modelRefs: [{model: my-coder}]`;

function rule(it) {
  if (it.type) return h("div.leaf", badge(words(it.type), "info"), mono(it.name), muted(it.meaning));
  if (!it.conditions.length) return h("div.leaf", it.operator === "AND" ? "always" : "never");
  if (it.conditions.length === 1 && it.operator !== "NOT") return rule(it.conditions[0]);
  return h("div.branching", h("b", OPERATORS[it.operator]), h("div", it.conditions.map(rule)));
}

function clause(word, ...content) {
  return h("div.clause", h("span", word), h("div", content));
}

function destination({ models, algorithm, falls_back }, defaultModel) {
  const isInOrder = algorithm === "static";
  const between = isInOrder && falls_back ? "if that fails" : "or";
  const names = (models.length ? models : [defaultModel ?? "no model"]).map((name, index) => [
    index > 0 && muted(between),
    h("code", name),
  ]);
  return h(
    "div.chips",
    names,
    !isInOrder && muted(`by ${words(algorithm)}${falls_back ? ", falling back" : ""}`),
  );
}

function decision(it, defaultModel, isUnreachable) {
  return h(
    "li.decision",
    h(
      "div",
      h("h3.mono", it.name),
      h("small", it.tier > 0 && `Tier ${it.tier} · `, `Priority ${it.priority}`),
      isUnreachable && h("p", badge("never wins: one above takes every request", "warn")),
      it.description && h("p.muted", it.description),
    ),
    h(
      "div.stack",
      clause("When", it.rules ? rule(it.rules) : "no decision above matches"),
      it.plugins.includes("fast_response")
        ? clause("Answer", "with a fixed reply, from no model")
        : clause("Send to", destination(it, defaultModel)),
      (it.private_only || it.plugins.length > 0) &&
        clause(
          "With",
          h(
            "div.chips",
            it.private_only && badge("private models only", "good"),
            it.plugins.map((name) => badge(words(name))),
          ),
        ),
    ),
  );
}

function recipe(it, { routed_names, default_model }) {
  const names = it.entrypoints.length
    ? it.entrypoints
    : it.name === "default"
      ? routed_names.toSorted((a, b) => (b === "auto") - (a === "auto")).slice(0, 1)
      : [];
  const rivals = it.strategy === "confidence" ? "tier" : "tier and priority";
  const order = `The first match from the top wins, or the surest in its ${rivals} if all have scores of one kind`;
  const catchAll = it.decisions.findIndex((each) => !each.rules);
  const otherwise = default_model && catchAll < 0;
  return card(
    `Recipe ${it.name}`,
    [
      h(
        "ol.decisions",
        it.decisions.map((each, index) => decision(each, default_model, catchAll >= 0 && index > catchAll)),
      ),
      otherwise && h("footer", muted("Otherwise "), h("code", default_model)),
    ],
    h(
      "div.chips",
      muted(order, names.length > 0 && ". For requests to"),
      names.map((name) => h("code", name)),
    ),
  );
}

export const decisionsPage = () => ({
  seconds: 10,
  load: () => get("decisions"),
  actions: ({ recipes }) => recipes.length > 0 && linkButton("Try a prompt", "#/playground"),
  render: (data) =>
    data.recipes.length
      ? data.recipes.map((it) => recipe(it, data))
      : empty(
          "decisions",
          "No decisions yet",
          "A decision picks the model for a request to auto, by what the request is. Write them in the config:",
          snippet(EXAMPLE),
        ),
});
