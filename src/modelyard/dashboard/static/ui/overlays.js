// Dialogs and toasts.

import { h } from "./dom.js";
import { button, notice } from "./widgets.js";

export function toast(text, tone = "good") {
  const dismiss = button("", () => node.remove(), { icon: "close", kind: "quiet", "aria-label": "Dismiss" });
  const node = h("div.toast", { class: tone }, h("span", text), dismiss);
  document.getElementById("toasts").append(node);
  setTimeout(() => node.remove(), tone === "good" ? 5000 : 20_000);
}

/** A handler that reports its failure in a toast. */
export const reporting = (work) => async (event) => {
  try {
    await work(event);
  } catch (error) {
    toast(error.message, "bad");
  }
};

/**
 * A modal dialog that shows one step at a time. Going back to a step finds it as it was left.
 * While another is open it is never shown, unless it `interrupts`.
 */
export function openDialog({ size, onclose, interrupts } = {}) {
  const steps = [];
  let isFilled = false;
  const node = h("dialog", {
    class: size,
    onclose: () => (node.remove(), onclose?.()),
    oninput: ({ target }) => (isFilled ||= target.type !== "search"),
    // Browsers let a page refuse only the first of two cancel events, so the key is caught too.
    onkeydown: (event) => event.key === "Escape" && askBeforeDiscarding(event),
    oncancel: askBeforeDiscarding,
  });
  if (interrupts || !document.querySelector("dialog[open]")) document.body.append(node);

  function askBeforeDiscarding(event) {
    if (!isFilled) return;
    event.preventDefault();
    const discard = button("Discard", () => node.close());
    node.querySelector(".failure").replaceChildren(notice("warn", "What you typed is not saved. ", discard));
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
    display();
  }

  return { show, close: () => node.close(), isOpen: () => node.open };
}
