// Finding a model on Hugging Face, and pulling it.

import { get, post } from "../api.js";
import { h, show } from "../ui/dom.js";
import { fieldsOf, grid } from "../ui/fields.js";
import { bytes, compact } from "../ui/format.js";
import { openDialog } from "../ui/overlays.js";
import { badge, button, mono, muted } from "../ui/widgets.js";

// Small enough for any machine.
const FIRST_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct";
const FITS = { gpu: "fits the GPU", split: "fits the GPU and CPU", cpu: "fits, on the CPU" };

function pullStep(dialog, onStarted, found) {
  const order = { install_engine: true, reference: found };
  const field = fieldsOf(order);
  const reference = field("Hugging Face repository", "reference", {
    placeholder: "OWNER/REPO:Q4_K_M, or a name such as qwen3:8b",
    hint: "A GGUF is used as it is, and safetensors are converted.",
    required: true,
    autofocus: !found,
    full: true,
  });
  const suggest = () => (reference.querySelector("input").value = order.reference = FIRST_MODEL);
  dialog.show({
    title: "Pull a model",
    body: [
      grid(
        reference,
        field("Name", "name", { placeholder: "The repository's", autofocus: Boolean(found), full: true }),
        field("Install its engine if that is missing", "install_engine", { kind: "switch" }),
      ),
      !found &&
        h(
          "div.row",
          muted("New here?"),
          button("Use a small starter model", suggest),
          button("Search Hugging Face", () => searchStep(dialog, onStarted)),
        ),
    ],
    action: "Pull",
    submit: () =>
      post("pulls", { install_engine: false, ...order })
        .then(dialog.close)
        .then(onStarted),
  });
}

function searchStep(dialog, onStarted) {
  const label = "Words in the model's name";
  const words = h("input", {
    type: "search",
    placeholder: "qwen3 8b",
    required: true,
    autofocus: true,
    pattern: ".*\\S.*",
    maxlength: 200,
  });
  const results = h("ul.items.found");
  const summary = h(
    "p.muted",
    { role: "status" },
    "Each GGUF model is shown in its best quant for this machine.",
  );
  const result = (it) =>
    h(
      "li",
      h(
        "div.row.spread",
        h(
          "div",
          mono(it.reference),
          h(
            "div.row",
            it.fits ? badge(FITS[it.fits], "good") : badge("too large for this machine", "bad"),
            it.is_gated && badge("gated: needs HF_TOKEN", "warn"),
            h("small", `${bytes(it.size)} · ${compact(it.downloads)} downloads`),
          ),
        ),
        button("Choose", () => pullStep(dialog, onStarted, it.reference), {
          "aria-label": `Choose ${it.reference}`,
        }),
      ),
    );
  dialog.show({
    title: "Find a model",
    body: [h("label.field", h("span", label), words), summary, results],
    action: "Search",
    async submit() {
      show(results);
      const { data, machine } = await get("hub/models", { search: words.value.trim() });
      const memory = `${bytes(machine.ram)} of RAM${machine.vram ? ` and ${bytes(machine.vram)} of VRAM` : ""}`;
      summary.textContent = data.length
        ? `The most downloaded come first, each in its best quant for ${memory}.`
        : "No GGUF model has those words in its name. Try fewer.";
      show(results, data.map(result));
    },
  });
}

export const openPull = (onStarted) => pullStep(openDialog(), onStarted);
export const openSearch = (onStarted) => searchStep(openDialog(), onStarted);
