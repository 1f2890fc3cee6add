// A decision's tree of conditions, with the rules of the signals that they name.

import { NEW_ITEM } from "../models/merge.js";
import { h } from "../ui/dom.js";
import { fieldsOf, fold, grid } from "../ui/fields.js";
import { words } from "../ui/format.js";
import { button } from "../ui/widgets.js";
import { choice, lines, removeButton } from "./inputs.js";
import { worded, wording } from "./wording.js";

const NEW_RULE = Symbol("new rule");

function ruleField(rule, { key, kind, required, choices, hint: description, default: usual }) {
  const hint = description?.replaceAll("`", "");
  const label = key[0].toUpperCase() + words(key).slice(1);
  if (kind === "list") return lines(label, rule, key, { required });
  if (kind !== "switch")
    return fieldsOf(rule)(label, key, { kind, required, choices, hint, placeholder: usual });
  const answers = [true, false].map((it) => [it, it ? "Yes" : "No"]);
  return choice(label, answers, rule[key] ?? usual, (it) => (rule[key] = it));
}

/**
 * Edits `root` in place, and the rules in `recipe.signals`.
 * `newRules()` gives those that the tree's conditions add, each as `{ type, rule }`.
 */
export function conditionTree(root, recipe, choices) {
  const node = h("div.stack");
  const made = new WeakMap(); // a condition's new rule
  const nodes = new WeakMap();
  const namesOf = (type) => recipe.names[type] ?? [];
  const types = Object.keys(recipe.names).filter((it) => namesOf(it).length || choices.rules[it]);
  const leaves = (it) => (it.type ? [it] : (it.conditions ?? []).flatMap(leaves));

  function name(leaf, chosen) {
    leaf.name = chosen === NEW_RULE ? undefined : chosen;
    if (chosen === NEW_RULE) made.set(leaf, {});
    else made.delete(leaf);
    return leaf;
  }

  function setType(leaf, type) {
    Object.assign(leaf, { type, label: undefined, predicate: undefined });
    return name(leaf, choices.rules[type] ? NEW_RULE : namesOf(type)[0]);
  }

  function add(group, condition) {
    if (group.type) {
      // The root was one condition, which now gets a neighbour.
      const { on_unknown, ...only } = group;
      if (made.has(group)) made.set(only, made.get(group));
      for (const key of Object.keys(only)) delete group[key];
      group.conditions = [only];
    }
    group.operator ??= "AND";
    (group.conditions ??= []).push(condition);
    draw(condition);
  }

  function remove(condition, group) {
    if (group) group.conditions.splice(group.conditions.indexOf(condition), 1);
    if (!group || !root.conditions.length) {
      for (const key of Object.keys(root)) if (key !== "on_unknown") delete root[key];
    }
    draw(group ?? root);
  }

  function leafFields(leaf, group) {
    const written = recipe.signals[leaf.type]?.find((it) => it.name === leaf.name);
    const rule = made.get(leaf) ?? written;
    const [field, all] = [fieldsOf(leaf), (rule && choices.rules[leaf.type]) ?? []];
    const fields = all.filter((it) => it.key !== "name" && it.key !== "description");
    const isMain = (it, index) => it.required || it.default == null || index === 0 || it.key in rule;
    const names = namesOf(leaf.type).map((it) => [it, it]);
    if (choices.rules[leaf.type]) names.push([NEW_RULE, "New rule…"]);
    const nameChoices = all.find((it) => it.key === "name")?.choices;
    return [
      h(
        "div.entry",
        choice("Signal", worded(types), leaf.type, (it) => draw(setType(leaf, it))),
        choice("Rule", names, made.has(leaf) ? NEW_RULE : leaf.name, (it) => draw(name(leaf, it), 1)),
        removeButton("Remove condition", () => remove(leaf, group)),
      ),
      grid(
        made.has(leaf) && field("Rule name", "name", { required: true, choices: nameChoices, full: true }),
        fields.filter(isMain).map((it) => ruleField(rule, it)),
      ),
      written && fields.length > 0 && h("small", "Other decisions that name this rule change with it."),
      fold(
        "More",
        leaf.predicate || leaf.label || leaf.on_error,
        grid(
          fields.filter((it, index) => !isMain(it, index)).map((it) => ruleField(rule, it)),
          field("Label", "label", { placeholder: "of a classifier" }),
          choice(
            "If it cannot be read",
            [[undefined, "as the decision says"], ...worded(choices.on_error)],
            leaf.on_error,
            (it) => (leaf.on_error = it),
          ),
          choices.bounds.map((it) => field(wording(it), `predicate.${it}`, { kind: "number" })),
        ),
      ),
    ];
  }

  const newLeaf = () => setType({ ...NEW_ITEM }, types.includes("keyword") ? "keyword" : types[0]);
  const adders = (group) =>
    h(
      "div.row",
      button("Add condition", () => add(group, newLeaf()), { icon: "plus" }),
      button(
        "Add nested conditions",
        () => add(group, { ...NEW_ITEM, operator: "OR", conditions: [newLeaf()] }),
        {
          kind: "quiet",
        },
      ),
    );

  function groupFields(group, parent) {
    const operator = String(group.operator ?? "AND").toUpperCase();
    const children = group.conditions ?? [];
    if (!parent && !children.length && operator === "AND")
      return [
        h("p.muted", "With no condition, it takes every request that no decision above it takes."),
        adders(group),
      ];
    return [
      h(
        "div.entry",
        choice("Match", worded(choices.operators), operator, (it) =>
          draw(Object.assign(group, { operator: it })),
        ),
        parent && removeButton("Remove these conditions", () => remove(group, parent)),
      ),
      children.map((it) => conditionNode(it, group)),
      !(operator === "NOT" && children.length) && adders(group),
    ];
  }

  function conditionNode(condition, parent) {
    const own = condition.type
      ? h("div.condition", leafFields(condition, parent))
      : h("div.conditions", groupFields(condition, parent));
    nodes.set(condition, own);
    return own;
  }

  function draw(focused, control = 0) {
    node.replaceChildren(conditionNode(root), ...(root.type ? [adders(root)] : []));
    nodes.get(focused)?.querySelectorAll("select, button")[control]?.focus();
  }

  draw();
  const newRules = () =>
    leaves(root)
      .filter((it) => made.has(it))
      .map((it) => ({ type: it.type, rule: { name: it.name, ...made.get(it) } }));
  return { node, newRules };
}
