import { get, send } from "../api.js";
import { ask, findRecord, newReply } from "../playground/asking.js";
import { chat, messagesFor, save } from "../playground/chat.js";
import { explanation } from "../playground/explanation.js";
import { transcript } from "../playground/transcript.js";
import { h } from "../ui/dom.js";
import { button, card, empty, linkButton, notice, nothing } from "../ui/widgets.js";

// Replies go on arriving while other pages are open, so these outlast a visit.
let stopper, latestVisit;
const watcher = { grew: () => latestVisit.grew(), changed: () => (save(), latestVisit.redraw()) };
const isBusy = () => Boolean(chat.turns.at(-1)?.replies.some((it) => !it.ending));
const messageBox = () => document.querySelector(".chat textarea");
// A reload breaks the stream before the page goes, which would look like the gateway's failure.
addEventListener("beforeunload", () => stopper?.abort("interrupted"));

function sendOnEnter(event) {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  event.target.form.requestSubmit();
}

export const playgroundPage = ({ query, redraw }) => {
  let explained, missing;
  const log = transcript((reply) => redraw((explained = reply)));
  latestVisit = { grew: log.grew, redraw };
  if (query.has("model")) {
    chat.models = [query.get("model")];
    history.replaceState(null, "", "#/playground"); // or a reload would undo a later choice
  }
  for (const reply of chat.turns.flatMap((it) => it.replies))
    if (reply.ending && reply.record === undefined) findRecord(reply).then(watcher.changed);

  function begin(prompt) {
    const replies = chat.models.map(newReply);
    chat.turns.push({ prompt, replies });
    [stopper, explained, missing] = [new AbortController(), null, null];
    replies.forEach((reply, side) => ask(reply, messagesFor(side), stopper.signal, watcher));
    log.follow();
    watcher.changed();
  }

  function setDraft(text) {
    messageBox().value = chat.draft = text;
    messageBox().focus();
  }

  function onsubmit(event) {
    event.preventDefault();
    const prompt = messageBox().value;
    if (isBusy() || !prompt.trim()) return;
    setDraft("");
    begin(prompt);
  }

  function takeBack() {
    setDraft([chat.turns.pop().prompt, chat.draft].filter(Boolean).join("\n\n"));
    watcher.changed((explained = null));
  }

  function startAfresh() {
    stopper?.abort("stopped");
    [chat.turns, explained] = [[], null];
    watcher.changed();
  }

  function header(names) {
    const picker = (chosen, side) =>
      h(
        "select",
        {
          key: side,
          "aria-label": side ? "Second model" : "Model",
          onchange: (event) => (chat.models[side] = event.target.value),
        },
        names.map((name) => h("option", { value: name, selected: name === chosen }, name)),
      );
    const [first, second] = chat.models;
    const another = names.find((name) => name !== first) ?? first;
    const compare = () =>
      watcher.changed((chat.models = second ? [chat.models[0]] : [chat.models[0], another]));
    return h(
      "header",
      h("div.pickers", chat.models.map(picker)),
      button(second ? "Stop comparing" : "Compare", compare),
      button("New chat", startAfresh),
      h("input", {
        placeholder: "System prompt",
        "aria-label": "System prompt",
        dir: "auto",
        value: chat.system,
        oninput: (event) => (chat.system = event.target.value),
      }),
    );
  }

  function conversation(names) {
    const again = () => (begin(chat.turns.pop().prompt), messageBox().focus());
    const lastActions = !isBusy() && [
      button("Try again", again, { kind: "quiet" }),
      button("Edit my message", takeBack, { kind: "quiet" }),
    ];
    const box = { rows: 2, placeholder: "Message", "aria-label": "Message", onkeydown: sendOnEnter };
    return h(
      "section.card.chat",
      header(names),
      log.view(explained ?? chat.turns.at(-1)?.replies[0], isBusy(), lastActions),
      h(
        "form",
        { onsubmit },
        h("textarea", { ...box, dir: "auto", oninput: (event) => (chat.draft = event.target.value) }, chat.draft),
        isBusy()
          ? button("Stop", () => (stopper.abort("stopped"), messageBox().focus()), { key: "stop" })
          : button("Send", null, { type: "submit", kind: "primary", icon: "send" }),
      ),
    );
  }

  return {
    async load() {
      // The public list may leave provider models out.
      const lists = await Promise.all([send("GET", "v1/models").then((it) => it.json()), get("backends")]);
      const names = lists
        .flatMap((list) => list.data.map((it) => it.id ?? it.name))
        .filter((name) => !name.includes("*"));
      names.sort((a, b) => (b === "auto") - (a === "auto"));
      missing ??= chat.models.find((name) => !names.includes(name));
      chat.models = chat.models.filter((name) => names.includes(name));
      if (!chat.models.length) chat.models = names.slice(0, 1);
      return [...new Set(names)];
    },
    render(names) {
      if (!names.length)
        return empty(
          "playground",
          "Nothing to chat with yet",
          "Add a model first.",
          linkButton("Get started", "#/overview", "primary"),
        );
      const reply = explained ?? chat.turns.at(-1)?.replies[0];
      const why = reply
        ? explanation(reply)
        : nothing("The model, decision and signals for each message show here.");
      return [
        h("div.stale", missing && notice("warn", `"${missing}" is not among the models that can chat.`)),
        h(
          "div.split.playground",
          { class: chat.models.length > 1 && "comparing" },
          conversation(names),
          card("Why it went there", why),
        ),
      ];
    },
  };
};
