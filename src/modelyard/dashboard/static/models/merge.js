// Carries a form's changes over to a model that may have changed since the form was opened.

const isSame = (a, b) => JSON.stringify(a) === JSON.stringify(b);
const isMapping = (it) => it == null || it.constructor === Object;

/** `current`, with each change that leads from `opened` to `typed`. Where both changed a value, `typed` wins. */
export function merged(opened, typed, current) {
  if (isSame(opened, typed)) return current;
  if (isSame(opened, current) || ![opened, typed, current].every(isMapping)) return typed;
  const names = Object.keys({ ...current, ...typed });
  const entries = names.map((name) => [name, merged(opened?.[name], typed?.[name], current?.[name])]);
  const kept = entries.filter(([, value]) => value !== undefined);
  return kept.length ? Object.fromEntries(kept) : typed;
}
