// Dialogs and toasts.

import { h } from "./dom.js";
import { button, notice } from "./widgets.js";

export function toast(text, tone = "good") {
  const dismiss = button("", () => node.remove(), { icon: "close", kind: "quiet", "aria-label": "Dismiss" });
  const node = h("div.toast", { class: tone }, h("span", text), dismiss);
  document.getElementById("toasts").append(node);
  setTimeout(() => node.remove(), tone === "good" ? 5000 : 20_000);
}

/** A handler that reports its failure in a toast, or in its dialog, which would cover one. */
export const reporting = (work) => async (event) => {
  try {
    await work(event);
  } catch (error) {
    const place = event?.target.closest("dialog[open]")?.querySelector(".failure");
    if (place) place.replaceChildren(notice("bad", error.message));
    else toast(error.message, "bad");
  }
};

/** All that a form's controls hold, in order, so that a moved or a removed row is a change too. */
function entered(form) {
  const controls = [...form.querySelectorAll("input:not([type=search]), select, textarea")];
  const valueOf = (it) => (it.type === "checkbox" ? it.checked && it.parentNode.textContent : it.value);
  return JSON.stringify(controls.map(valueOf).filter(Boolean));
}

/** Closes each dialog but those that have something to lose. */
export function dismissDialogs() {
  for (const dialog of document.querySelectorAll("dialog"))
    if (dialog.dispatchEvent(new Event("cancel", { cancelable: true }))) dialog.close();
}

/**
 * A modal dialog that shows one step at a time. Going back to a step finds it as it was left.
 * While another is open it is never shown, unless it `interrupts`.
 * It asks before what was typed is lost. With `loss`, a sentence, it always asks.
 */
export function openDialog({ size, interrupts, loss } = {}) {
  const steps = [];
  const atFirst = new WeakMap();
  const hasUnsaved = () => node.open && (loss || steps.some((form) => entered(form) !== atFirst.get(form)));
  const askBeforeLeaving = (event) => hasUnsaved() && event.preventDefault();
  addEventListener("beforeunload", askBeforeLeaving);
  const node = h("dialog", {
    class: size,
    onclose: () => (node.remove(), removeEventListener("beforeunload", askBeforeLeaving)),
    // Browsers let a page refuse only the first of two cancel events, so the key is caught too.
    onkeydown: (event) => event.key === "Escape" && askBeforeDiscarding(event),
    oncancel: askBeforeDiscarding,
  });
  if (interrupts || !document.querySelector("dialog[open]")) document.body.append(node);

  function askBeforeDiscarding(event) {
    if (!hasUnsaved()) return;
    event.preventDefault();
    const discard = button("Discard", () => node.close());
    const warning = notice("warn", loss ?? "What you typed is not saved.", " ", discard);
    node.querySelector(".failure").replaceChildren(warning);
    discard.focus();
  }

  function display() {
    const form = steps.at(-1);
    node.setAttribute("aria-label", form.querySelector("h2").textContent);
    node.replaceChildren(form);
    if (!node.open && node.isConnected) node.showModal();
    (form.querySelector("[autofocus]") ?? form.querySelector(".body")).focus();
  }

  function show({ title, body, action, submit, isBlocked, isDangerous, replacesStep }) {
    if (replacesStep) steps.pop();
    const failure = h("div.failure");
    const kind = isDangerous ? "danger" : "primary";
    const confirm = action && button(action, null, { type: "submit", kind, disabled: isBlocked });
    const back = steps.length > 0 && button("Back", () => display(steps.pop()));
    async function onsubmit(event) {
      event.preventDefault();
      if (!confirm || confirm.ariaBusy) return;
      confirm.ariaBusy = "true";
      failure.replaceChildren();
      try {
        await submit();
      } catch (error) {
        failure.replaceChildren(notice("bad", error.message));
      }
      confirm.ariaBusy = null;
    }
    const close = button("", () => node.close(), { icon: "close", kind: "quiet", "aria-label": "Close" });
    const footer = (back || confirm) && h("footer", back, confirm);
    const content = h("div.body", { tabindex: -1 }, body);
    steps.push(h("form", { onsubmit }, h("header", h("h2", title), close), content, failure, footer));
    atFirst.set(steps.at(-1), entered(steps.at(-1)));
    display();
  }

  return { show, close: () => node.close(), isOpen: () => node.open };
}
