// Carries a form's changes over to an entry that may have changed since the form was opened.
//
// Each mapping in a list says in `$was` where it stood, so that the gateway moves its comments with it.

export const NEW_ITEM = { $was: -1 };
export const isSame = (a, b) => JSON.stringify(a) === JSON.stringify(b);
const isMapping = (it) => it == null || it.constructor === Object;
const untracked = (value) =>
  value && JSON.parse(JSON.stringify(value, (key, it) => (key === "$was" ? undefined : it)));

/** A copy for a form to edit. */
export function tracked(value) {
  if (Array.isArray(value))
    return value.map((it, index) =>
      it?.constructor === Object ? { ...tracked(it), $was: index } : tracked(it),
    );
  if (value?.constructor !== Object) return value;
  return Object.fromEntries(Object.entries(value).map(([name, it]) => [name, tracked(it)]));
}

const IDENTITY = ["name", "type", "model", "endpoint", "base_url", "operator"];
const identity = (it) => (isMapping(it) ? IDENTITY.map((key) => it?.[key]) : it);

/** Where each item of `opened` stands in `current`, or -1 if it has gone. */
function placesIn(current, opened) {
  const places = opened.map(() => -1);
  for (const view of [(it) => it, identity]) {
    const [olds, news] = [opened, current].map((list) => list.map((it) => JSON.stringify(view(it))));
    olds.forEach((old, was) => {
      if (places[was] < 0) places[was] = news.findIndex((it, at) => it === old && !places.includes(at));
    });
  }
  return places;
}

/** In the order of `typed`, and then the items that were added meanwhile. */
function mergedList(opened, typed, current) {
  const places = placesIn(current, opened);
  const placed = (item, $was) => (item?.constructor === Object ? { ...item, $was } : item);
  const kept = typed.flatMap((item) => {
    const was = item?.$was ?? opened.indexOf(item);
    if (was < 0) return [item];
    const at = places[was];
    if (at >= 0) return [placed(merged(opened[was], item, current[at]), at)];
    return isSame(opened[was], untracked(item)) ? [] : [placed(untracked(item), -1)];
  });
  const added = current.flatMap((it, at) => (places.includes(at) || kept.includes(it) ? [] : [placed(it, at)]));
  return [...kept, ...added];
}

/** `current`, with each change that leads from `opened` to `typed`. Where both changed a value, `typed` wins. */
export function merged(opened, typed, current) {
  if (isSame(opened, untracked(typed))) return current;
  if (isSame(opened, current)) return typed;
  if ([opened, typed, current].every(Array.isArray)) return mergedList(opened, typed, current);
  if (![opened, typed, current].every(isMapping)) return untracked(typed);
  const names = Object.keys({ ...current, ...typed });
  const entries = names.map((name) => [name, merged(opened?.[name], typed?.[name], current?.[name])]);
  const kept = entries.filter(([, value]) => value !== undefined);
  return kept.length ? Object.fromEntries(kept) : typed;
}
