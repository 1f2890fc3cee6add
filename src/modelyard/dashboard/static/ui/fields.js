// Inputs that write into an object. Only what is touched changes, so all else in it stays as it was written.

import { h } from "./dom.js";

export const HIDDEN = "${HIDDEN}";
export const COUNT = {
  kind: "number",
  inputmode: "numeric",
  pattern: " *\\d+ *",
  title: "Digits only, such as 600",
};

// What is not a number stays text: it may be ${A_VARIABLE}, and otherwise the gateway says what is wrong.
const numberOrText = (text) => (/^-?(\d+\.?\d*|\.\d+)$/.test(text) ? Number(text) : text);
const split = (text) =>
  text
    .split(",")
    .map((it) => it.trim())
    .filter(Boolean);
const join = (items) => [items].flat().join(", ");
const pair = (line) => line.split(/:(.*)/, 2).map((it) => it.trim());
const KINDS = {
  text: { read: (text) => text, write: String },
  number: { read: numberOrText, write: String },
  list: { read: split, write: join },
  numbers: { read: (text) => split(text).map(numberOrText), write: join },
  pairs: {
    read: (text) =>
      Object.fromEntries(
        text
          .split("\n")
          .filter((it) => it.trim())
          .map((it) => pair(`${it}${it.includes(":") ? "" : ":"}`)),
      ),
    write: (object) =>
      Object.entries(object)
        .map(([name, value]) => `${name}: ${value}`)
        .join("\n"),
  },
};
let lists = 0;

function assign(object, [key, ...rest], value) {
  if (rest.length) assign((object[key] ??= {}), rest, value);
  else object[key] = value;
  if (object[key] === undefined || (rest.length && !Object.keys(object[key]).length)) delete object[key];
}

/** The fields of `object`, each made as `field(label, "a.path", options)`. */
export function fieldsOf(object) {
  return (label, path, { kind = "text", choices, suggestions, hint, full, ...more } = {}) => {
    const keys = path.split(".");
    const value = keys.reduce((inner, key) => inner?.[key], object);
    const set = (it) => assign(object, keys, it);
    if (kind === "switch") {
      const onchange = (event) => set(event.target.checked || undefined);
      return h(
        "label.check.full",
        h("input", { type: "checkbox", checked: value === true, onchange }),
        label,
      );
    }
    const { read, write } = KINDS[kind];
    const text = value == null ? "" : write(value);
    const oninput = ({ target }) => set(target.value.trim() ? read(target.value.trim()) : undefined);
    const common = { oninput, "aria-label": label, spellcheck: "false", autocomplete: "off", ...more };
    const list = suggestions && `suggestions-${++lists}`;
    const option = (it) =>
      h("option", { value: it, selected: it === text }, it || more.placeholder || "Default");
    let input = h("input", { value: text, list, autocapitalize: "off", ...common });
    if (choices) input = h("select", common, [...new Set(["", ...choices, text])].map(option));
    if (kind === "pairs") input = h("textarea", { rows: 2, ...common }, text);
    const datalist =
      list &&
      h(
        "datalist",
        { id: list },
        suggestions.map((it) => h("option", { value: it })),
      );
    return h(
      "label.field",
      { class: full && "full" },
      h("span", label),
      input,
      datalist,
      hint && h("small", hint),
    );
  };
}

export const grid = (...fields) => h("div.fields", fields);

export const fold = (title, isOpen, ...content) =>
  h("details.fold", { open: Boolean(isOpen) }, h("summary", title), h("div.stack", content));
