// Sample prompts in a review, each with where it goes now and where it would go after the edit.

import { post } from "../api.js";
import { h, show } from "../ui/dom.js";
import { badge, button, muted, notice } from "../ui/widgets.js";

// Kept for the next review, but never stored: a sample may be private.
let prompts = "";

function destination(label, { decision, models, shares, is_private, error, unknown_signals }) {
  const model = (name) => h("code", name, name in shares && ` ${Math.round(shares[name] * 100)}%`);
  return h(
    "div.clause",
    h("span", label),
    h(
      "div.chips",
      (decision || !error) && muted(decision ? `${decision} →` : "no decision →"),
      models.map(model),
      !models.length && !error && muted("a fixed reply"),
      is_private && badge("private", "good"),
      error && [badge("refused", "bad"), muted(error)],
      Object.entries(unknown_signals).map(([name, why]) => [badge(`${name} is unknown`, "warn"), muted(why)]),
    ),
  );
}

function routed({ text, before, after }) {
  const isSame = JSON.stringify(before) === JSON.stringify(after);
  return h(
    "li",
    h("div.row.spread", h("b", text), isSame ? badge("unchanged") : badge("changes", "accent")),
    isSame ? destination("Goes to", after) : [destination("Before", before), destination("After", after)],
  );
}

export function samples(edit, askedOf) {
  const results = h("div", { role: "status" });
  const model = h("input", {
    value: askedOf,
    autocapitalize: "off",
    onkeydown(event) {
      if (event.key !== "Enter") return;
      event.preventDefault(); // or it would apply the edit
      route();
    },
  });
  const oninput = ({ target }) => (prompts = target.value);
  const area = h("textarea", { rows: 2, placeholder: "One on each line", oninput }, prompts);
  const action = button("Show where they go", route);

  async function route() {
    const texts = prompts.split("\n").filter((it) => it.trim());
    if (!texts.length) return area.focus();
    action.ariaBusy = "true";
    try {
      const asked = texts.map((text) => ({ text, model: model.value.trim() }));
      const preview = await post("config/preview", { ...edit, samples: asked });
      show(results, h("ul.items.samples", preview.samples.map(routed)));
      results.scrollIntoView({ block: "nearest" });
    } catch (error) {
      show(results, notice("bad", error.message));
    }
    action.ariaBusy = null;
  }

  if (prompts.trim()) route();
  return h(
    "fieldset",
    h("label.field", h("span", "Sample prompts"), area),
    h("div.entry", h("label.field", h("span", "For requests to"), model), action),
    h("small", "Samples are routed inside the gateway. They are sent to no model, and are not kept."),
    results,
  );
}
