// The form for a model group. What it has no field for stays as it is written.

import { get } from "../api.js";
import { NEW_ITEM, merged, tracked } from "../models/merge.js";
import { review } from "../models/review.js";
import { titled } from "../models/settings.js";
import { h } from "../ui/dom.js";
import { fieldsOf, grid } from "../ui/fields.js";
import { openDialog } from "../ui/overlays.js";
import { modelList, modelNames } from "./inputs.js";

/** Without `replaces`, it adds one. */
export async function editGroup({ config, onApplied }, replaces) {
  const form = await get("config/routing");
  const written = replaces && form.groups[replaces];
  if (replaces && !written) throw new Error(`The file has no "${replaces}" any more.`);
  const group = tracked(written ?? { models: [undefined] });
  const own = { name: replaces };
  // A model with no weight is written as its name alone, unless the file has it otherwise.
  const longForms = new Set(group.models);
  const asRows = (entries = []) =>
    entries.map((it) => (it instanceof Object ? it : { model: it, ...NEW_ITEM }));
  const asWritten = (rows) => rows.map((it) => (longForms.has(it) || it.weight != null ? it : it.model));
  const [members, fallbacks] = [asRows(group.models), asRows(group.fallbacks)];
  const field = fieldsOf(group);

  async function edit() {
    const { groups, revision } = await get("config/routing");
    const hasFallbacks = fallbacks.length > 0 || written?.fallbacks?.length === 0;
    const typed = {
      ...group,
      models: asWritten(members),
      fallbacks: hasFallbacks ? asWritten(fallbacks) : undefined,
    };
    const now = written && groups[replaces]; // if it was removed meanwhile, it is added again
    const wanted = now ? merged(written, typed, now) : typed;
    return { groups: [{ name: own.name, group: wanted, replaces: now && replaces }], revision };
  }

  const dialog = openDialog();
  dialog.show({
    title: written ? `Edit group ${replaces}` : "Add a model group",
    body: [
      fieldsOf(own)("Name", "name", { required: true, autofocus: true, hint: "What clients ask for." }),
      titled(
        "Models",
        h("p.muted", "They share the requests equally, or by weight."),
        modelList("model", members, { hasWeights: true }),
      ),
      titled(
        "Fallbacks",
        h("p.muted", "Models or groups to try in turn when none of those can answer."),
        modelList("fallback", fallbacks, { hasWeights: false }),
        modelNames([...new Set([...form.models, ...Object.keys(form.groups)])]),
      ),
      grid(
        !group.learned &&
          field("Algorithm", group.algorithm instanceof Object ? "algorithm.type" : "algorithm", {
            choices: form.choices.algorithms,
            hint: "Ranks the models, in place of their weights.",
          }),
        field("Cooldown", "cooldown", {
          placeholder: "10s",
          hint: "How long a model that failed is passed over.",
        }),
      ),
    ],
    action: "Review",
    submit: () => review(dialog, edit, config, onApplied, { askedOf: own.name }),
  });
}
