// The turns of the chat. The page draws their frames, and the text of each reply is added here as it comes.

import { h } from "../ui/dom.js";
import { button, notice, nothing, state } from "../ui/widgets.js";
import { chat } from "./chat.js";
import { loadMarkdown, markdownIn } from "./markdown.js";

const MARKS = {
  stopped: "Stopped.",
  interrupted: "Stopped by a reload of this page.",
  cut: "Cut short: it reached the limit on tokens.",
  filtered: "Filtered: the model or its provider held this reply back.",
  unfinished: "Cut short: the stream ended before the model had finished.",
};
const NEAR_THE_END = 24; // pixels
const painters = new WeakMap();

function mark({ ending, failure, text }) {
  if (!ending) return null;
  if (ending === "failed") return notice("bad", `Failed: ${failure}`);
  const words = [
    MARKS[ending],
    !text.trim() && "There is no answer, so the message goes with your next one.",
  ];
  return words.some(Boolean) && notice("warn", words.filter(Boolean).join(" "));
}

/** Make it once for each visit. */
export function transcript(explain) {
  let [isFollowing, lastTop, frame] = [true, 0, null];

  function onscroll({ target: { scrollTop, scrollHeight, clientHeight } }) {
    // Growth alone also leaves the end behind, so only a move upwards counts as the reader's.
    if (scrollHeight - scrollTop - clientHeight < NEAR_THE_END) isFollowing = true;
    else if (scrollTop < lastTop) isFollowing = false;
    lastTop = scrollTop;
  }

  function paint(turns) {
    const log = document.querySelector(".turns");
    if (!log) return;
    onscroll({ target: log });
    for (const reply of turns.flatMap((it) => it.replies)) {
      for (const part of ["thinking", "text"]) {
        const node = document.getElementById(`${part}-${reply.id}`);
        if (!node) continue;
        if (!painters.has(node)) painters.set(node, markdownIn(node));
        painters.get(node)(reply[part], Boolean(reply.ending));
      }
    }
    if (isFollowing) log.scrollTop = log.scrollHeight;
    lastTop = log.scrollTop;
  }

  function replyView(reply, explained) {
    const body = (part) =>
      h("div.markdown", { id: `${part}-${reply.id}`, key: reply.id, "data-unmanaged": true });
    return h(
      "div.reply",
      { key: reply.id },
      button(reply.answeredBy || reply.model, () => explain(reply), {
        kind: "quiet",
        title: "Show why it went there",
        "aria-pressed": String(reply === explained),
      }),
      h("div.thinking", reply.thinking && h("details", h("summary", "Reasoning"), body("thinking"))),
      body("text"),
      !reply.ending && !reply.text && state("loading", reply.thinking ? "Thinking" : "Waiting for the model"),
      mark(reply),
    );
  }

  return {
    follow: () => ((isFollowing = true), (lastTop = 0)),
    grew() {
      frame ??= requestAnimationFrame(() => ((frame = null), paint(chat.turns.slice(-1))));
    },
    view(explained, isBusy, lastActions) {
      queueMicrotask(() => paint(chat.turns)); // once these nodes are in the page
      if (chat.turns.length) loadMarkdown().then(() => paint(chat.turns));
      const turnView = (turn) =>
        h(
          "li",
          h("p.prompt", { dir: "auto" }, turn.prompt),
          h(
            "div.replies",
            turn.replies.map((it) => replyView(it, explained)),
          ),
          turn === chat.turns.at(-1) && h("div.row.again", lastActions),
        );
      return h(
        "ol.turns",
        { role: "log", "aria-label": "Chat", "aria-busy": isBusy && "true", tabindex: 0, onscroll },
        chat.turns.length
          ? chat.turns.map(turnView)
          : nothing("Ask anything. Enter sends, and Shift+Enter starts a new line."),
      );
    },
  };
}
