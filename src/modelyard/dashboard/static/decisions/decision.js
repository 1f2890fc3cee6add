// The form for a decision. What it has no field for stays as it is written.

import { get } from "../api.js";
import { NEW_ITEM, isSame, merged, tracked } from "../models/merge.js";
import { review } from "../models/review.js";
import { titled } from "../models/settings.js";
import { h } from "../ui/dom.js";
import { fieldsOf, grid } from "../ui/fields.js";
import { openDialog } from "../ui/overlays.js";
import { conditionTree } from "./conditions.js";
import { choice, modelList, modelNames } from "./inputs.js";
import { worded } from "./wording.js";

const SHOWN = [
  "name",
  "description",
  "priority",
  "tier",
  "rules",
  "modelRefs",
  "algorithm",
  "fallback",
  "private_only",
];
const named = (entries, name) => entries?.find((it) => String(it.name) === name);

function changedRules(opened, typed, current) {
  return Object.entries(typed).flatMap(([type, rules]) =>
    rules.flatMap((rule, index) => {
      const [was, replaces] = [opened[type][index], String(rule.name)];
      return isSame(was, rule)
        ? []
        : { type, replaces, rule: merged(was, rule, named(current[type], replaces)) };
    }),
  );
}

/** Without `replaces`, it adds one. `askedOf` is the name by which clients reach the recipe. */
export async function editDecision({ config, onApplied }, { recipe, askedOf, replaces }) {
  const form = await get("config/routing");
  const opened = form.recipes[recipe];
  const written = named(opened?.decisions, replaces);
  if (!opened || (replaces && !written)) throw new Error(`The file has no "${replaces ?? recipe}" any more.`);
  const decision = written ? tracked(written) : { name: "", rules: {}, modelRefs: [{ ...NEW_ITEM }] };
  const [rules, refs] = [decision.rules ?? {}, decision.modelRefs ?? []];
  const typed = structuredClone(opened);
  const tree = conditionTree(rules, typed, form.choices);
  const field = fieldsOf(decision);
  const others = Object.keys(decision).filter((key) => !SHOWN.includes(key));

  function setFallback(enabled) {
    decision.fallback = { ...decision.fallback, enabled };
    if (isSame(decision.fallback, {})) delete decision.fallback;
  }

  async function edit() {
    const { recipes, revision } = await get("config/routing");
    const current = recipes[recipe] ?? opened;
    const unlessEmpty = (value, key) =>
      Object.keys(value).length || isSame(written?.[key], value) ? value : undefined;
    const whole = {
      name: decision.name, // first in the file, even if it was cleared and typed again
      ...decision,
      rules: unlessEmpty(rules, "rules"),
      modelRefs: unlessEmpty(refs, "modelRefs"),
    };
    const now = written && named(current.decisions, replaces); // if it was removed meanwhile, it is added again
    const wanted = now ? merged(written, whole, now) : whole;
    const signals = [...changedRules(opened.signals, typed.signals, current.signals), ...tree.newRules()];
    return {
      decisions: [{ recipe, decision: wanted, replaces: now && replaces }],
      signals: signals.map((it) => ({ ...it, recipe })),
      revision,
    };
  }

  const dialog = openDialog();
  dialog.show({
    title: written ? `Edit decision ${replaces}` : "Add a decision",
    body: [
      grid(
        field("Name", "name", { required: true, autofocus: true }),
        field("Description", "description"),
        field("Priority", "priority", { kind: "number", placeholder: "0", hint: "The higher one wins." }),
        field("Tier", "tier", {
          kind: "number",
          placeholder: "0",
          hint: "A lower tier wins, whatever the priority.",
        }),
      ),
      titled(
        "When",
        tree.node,
        choice(
          "If a signal cannot be read",
          [[undefined, "the safe default"], ...worded(form.choices.on_unknown)],
          rules.on_unknown,
          (it) => (it ? (rules.on_unknown = it) : delete rules.on_unknown),
        ),
      ),
      titled(
        "Send to",
        h(
          "p.muted",
          decision.action
            ? `Its action sends every request to ${decision.action.destination}, whatever is listed here.`
            : "The first model that can serve the request answers, unless weights or an algorithm choose.",
        ),
        modelList("model", refs, { hasWeights: true }),
        modelNames(form.models),
      ),
      grid(
        field("Algorithm", "algorithm.type", { choices: form.choices.algorithms }),
        choice(
          "If a model fails",
          [
            [undefined, "as the recipe says"],
            [true, "try the next"],
            [false, "return its error"],
          ],
          decision.fallback?.enabled,
          setFallback,
        ),
        field("Private: these requests go to private models only", "private_only", { kind: "switch" }),
      ),
      others.length > 0 && h("small", `Kept as written: ${others.join(", ")}. The Config page edits them.`),
    ],
    action: "Review",
    submit: () => review(dialog, edit, config, onApplied, { askedOf }),
  });
}
