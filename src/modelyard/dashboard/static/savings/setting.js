// The edit that gives a fitted router an aim and its value, and leaves the rest of its entry as it is written.

import { get } from "../api.js";
import { tracked } from "../models/merge.js";

/** A dial with no `recipe` is a group's. */
export async function aimEdit({ name, recipe }, aim, value) {
  const { groups, recipes, revision } = await get("config/routing");
  const entry = tracked(
    recipe === null ? groups[name] : recipes[recipe]?.decisions.find((it) => String(it.name) === name),
  );
  const owner = entry?.learned ? entry : entry?.algorithm;
  if (!owner?.learned) throw new Error(`The file has no fitted router for "${name}". Change it under Config.`);
  const settings = owner.learned instanceof Object ? owner.learned : { file: owner.learned };
  owner.learned = { ...settings, keep_quality: undefined, share: undefined, cost: undefined, [aim]: value };
  return recipe === null
    ? { groups: [{ name, group: entry, replaces: name }], revision }
    : { decisions: [{ recipe, decision: entry, replaces: name }], revision };
}
