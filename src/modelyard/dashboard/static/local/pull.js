import { post, remove } from "../api.js";
import { h } from "../ui/dom.js";
import { fieldsOf, grid } from "../ui/fields.js";
import { bytes } from "../ui/format.js";
import { openDialog, reporting } from "../ui/overlays.js";
import { button, card, linkButton, meter, mono, muted, state } from "../ui/widgets.js";

// Small enough for any machine.
const FIRST_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct";

export function openPull(onStarted) {
  const order = { install_engine: true };
  const field = fieldsOf(order);
  const reference = field("Hugging Face repository", "reference", {
    placeholder: "OWNER/REPO or OWNER/REPO:Q4_K_M",
    hint: "A GGUF is used as it is, and safetensors are converted.",
    required: true,
    autofocus: true,
    full: true,
  });
  const suggest = () => (reference.querySelector("input").value = order.reference = FIRST_MODEL);
  const dialog = openDialog({ size: "small" });
  dialog.show({
    title: "Pull a model",
    body: [
      grid(
        reference,
        field("Name", "name", { placeholder: "The repository's", full: true }),
        field("Install llama.cpp if there is no engine", "install_engine", { kind: "switch" }),
      ),
      h("div.row", muted("New here?"), button("Use a small starter model", suggest)),
    ],
    action: "Pull",
    submit: () =>
      post("pulls", { install_engine: false, ...order })
        .then(dialog.close)
        .then(onStarted),
  });
}

function progress(title, { step, done, total }, ...tools) {
  const countsBytes = !step?.startsWith("Compiling");
  const amount = countsBytes && done > 0 && ` · ${bytes(done)}${total ? ` of ${bytes(total)}` : ""}`;
  return h(
    "li",
    h("div.row.spread", mono(title), h("div.row", muted(step, amount), tools)),
    meter(done, total, title),
  );
}

function pull(it, refresh) {
  const end = button(
    it.state === "running" ? "Cancel" : "Dismiss",
    reporting(() => remove(`pulls/${it.id}`).then(refresh)),
    { kind: "quiet" },
  );
  if (it.state === "running") return progress(it.reference, it, end);
  const chat =
    !it.error &&
    linkButton("Chat with it", `#/playground?${new URLSearchParams({ model: it.model })}`, "primary");
  return h(
    "li",
    h("div.row.spread", h("div.row", mono(it.reference), state(it.state)), h("div.row", chat, end)),
    it.error && h("p.muted", it.error),
  );
}

export function progressCard(pulls, transfers, refresh) {
  const items = [
    ...pulls.map((it) => pull(it, refresh)),
    ...transfers.map((it) => progress(`${it.model}: ${it.field}`, it)),
  ];
  return items.length > 0 && card("Downloads", h("ul.items", items));
}
