// One local model of this machine: its facts, and exporting, tuning and removing it.

import { download, get, post, remove, send } from "../api.js";
import { h } from "../ui/dom.js";
import { COUNT, fieldsOf } from "../ui/fields.js";
import { bytes, compact, tokens } from "../ui/format.js";
import { openDialog, reporting, toast } from "../ui/overlays.js";
import { button, facts, mono, notice } from "../ui/widgets.js";
import { withCommands } from "./cause.js";
import { chatLink } from "./jobs.js";

const routeOf = (name) => `library/${encodeURIComponent(name)}`;
const fileList = (files) =>
  h(
    "ul",
    files.map((it) => h("li", mono(it))),
  );

function tuneStep(dialog, name, onChanged) {
  const order = { model: name };
  dialog.show({
    title: `Tune ${name}`,
    body: [
      h("p", "This tries the settings that its file leaves open, and keeps the fastest for this machine."),
      h(
        "p.muted",
        "It unloads the models that are in its way, and stops as soon as any model must be loaded. " +
          "Other work on this machine blurs the result.",
      ),
      fieldsOf(order)("Time limit, in seconds", "seconds", {
        ...COUNT,
        placeholder: "180",
        autofocus: true,
      }),
    ],
    action: "Start tuning",
    submit: () => post("tunings", order).then(dialog.close).then(onChanged),
  });
}

async function removeStep(dialog, name, onChanged) {
  const removal = (query) => remove(`${routeOf(name)}${query}`).then((it) => it.json());
  const { files, freed, note } = await removal("?dry_run=true");
  const outcome = freed
    ? `That frees ${bytes(freed)}.`
    : "Its weights stay: modelyard did not download them, or another model uses them.";
  dialog.show({
    title: `Remove ${name}`,
    body: [
      h("p", "It is unloaded, and this is deleted:"),
      fileList(files),
      h("p.muted", withCommands(note ?? outcome)),
    ],
    action: "Remove",
    isDangerous: true,
    async submit() {
      const done = await removal("");
      dialog.close();
      toast(`Removed ${name}${done.freed ? `, and freed ${bytes(done.freed)}` : ""}.`);
      await onChanged();
    },
  });
}

export async function openModel(model, onChanged) {
  const name = model.local_id;
  const known = await get(routeOf(name));
  const dialog = openDialog();
  const exporting = () =>
    download(model.filename, send("POST", "router/v1/site/model-assets/export", { id: name }));
  dialog.show({
    title: name,
    body: [
      known.problem && notice("bad", withCommands(known.problem)),
      facts([
        ["Kind", known.kind],
        ["Size", known.size && bytes(known.size)],
        ["Parameters", known.parameters && compact(known.parameters)],
        ["Quant", known.quant],
        ["Context", known.context && tokens(known.context)],
        ["Trained context", known.trained_context && tokens(known.trained_context)],
        ["Config", mono(known.source)],
        ["Files", known.files && fileList(known.files)],
      ]),
      h(
        "div.row",
        model.has_llm && chatLink(model.public_id ?? name, "primary"),
        model.has_llm && button("Tune", () => tuneStep(dialog, name, onChanged)),
        button("Export", reporting(exporting)),
        button(
          "Remove",
          reporting(() => removeStep(dialog, name, onChanged)),
        ),
      ),
    ],
  });
}
