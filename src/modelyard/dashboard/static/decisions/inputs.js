// The inputs that the forms for decisions and groups add to ui/fields.js.

import { NEW_ITEM } from "../models/merge.js";
import { h } from "../ui/dom.js";
import { fieldsOf } from "../ui/fields.js";
import { button } from "../ui/widgets.js";

export const MODEL_NAMES = "model-names";

export const modelNames = (names) =>
  h(
    "datalist",
    { id: MODEL_NAMES },
    names.map((value) => h("option", { value })),
  );

/** `choices` are pairs of a value and its text. A `chosen` value that is not among them is offered too. */
export function choice(label, choices, chosen, choose) {
  const all = choices.some(([value]) => value === chosen) ? choices : [...choices, [chosen, String(chosen)]];
  const option = ([value, text]) => h("option", { selected: value === chosen }, text);
  const onchange = ({ target }) => choose(all[target.selectedIndex][0]);
  return h("label.field", h("span", label), h("select", { "aria-label": label, onchange }, all.map(option)));
}

/** A list with one entry on each line, since a phrase or a pattern may hold commas. */
export function lines(label, object, key, more) {
  const written = [object[key] ?? []].flat();
  function oninput({ target }) {
    // A stray space cannot be seen, and would keep a keyword from matching. One that the file has is meant.
    const typed = target.value.split("\n").filter((it) => it.trim());
    const entries = typed.map((it) => (written.includes(it) ? it : it.trim()));
    object[key] = entries.length ? entries : undefined;
  }
  const properties = { rows: 3, "aria-label": label, placeholder: "One on each line", oninput, ...more };
  return h(
    "label.field.full",
    h("span", label),
    h("textarea", properties, written.join("\n")),
  );
}

export const removeButton = (label, onclick) =>
  button("", onclick, { icon: "close", kind: "quiet", "aria-label": label });

/** Edits `refs`, a list of `{ model, weight }`, in place. */
export function modelList(noun, refs, { hasWeights }) {
  const node = h("ol.stack.ranked");
  const add = button(`Add ${noun}`, () => draw(refs.push({ ...NEW_ITEM }) - 1, "input"), { icon: "plus" });

  function row(ref, index) {
    const [field, name] = [fieldsOf(ref), `${noun} ${index + 1}`];
    const mover = (arrow, word, to) =>
      button(
        arrow,
        () => {
          refs.splice(to, 0, ...refs.splice(index, 1));
          draw(to, `.${word}:enabled`);
        },
        { kind: `quiet ${word}`, disabled: !refs[to], "aria-label": `Move ${name} ${word}` },
      );
    return h(
      "li.entry",
      field(name[0].toUpperCase() + name.slice(1), "model", { list: MODEL_NAMES, required: true }),
      hasWeights && field("Weight", "weight", { kind: "number", "aria-label": `Weight of ${name}` }),
      mover("↑", "up", index - 1),
      mover("↓", "down", index + 1),
      removeButton(`Remove ${name}`, () => {
        refs.splice(index, 1);
        draw();
        add.focus();
      }),
    );
  }

  function draw(focusedRow, selector) {
    node.replaceChildren(...refs.map(row));
    const focused = node.children[focusedRow];
    (focused?.querySelector(selector) ?? focused?.querySelector(".button:enabled"))?.focus();
  }

  draw();
  return [node, add];
}
