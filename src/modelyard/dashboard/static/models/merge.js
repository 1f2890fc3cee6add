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

/** `current`, with each change that leads from `opened` to `typed`. Where both changed a value, `typed` wins. */
export function merged(opened, typed, current) {
  if (isSame(opened, untracked(typed))) return current;
  if (isSame(opened, current)) return typed;
  if (![opened, typed, current].every(isMapping)) return untracked(typed);
  const names = Object.keys({ ...current, ...typed });
  const entries = names.map((name) => [name, merged(opened?.[name], typed?.[name], current?.[name])]);
  const kept = entries.filter(([, value]) => value !== undefined);
  return kept.length ? Object.fromEntries(kept) : typed;
}
