// The conversation. It lasts as long as the tab, through other pages and reloads.
//
// A turn is a prompt with one reply for each model that was asked. A reply has an `ending` once it is over.

import { toast } from "../ui/overlays.js";

const STORED = "modelyard.chat";
const VERSION = 1;

function restore() {
  const stored = JSON.parse(sessionStorage.getItem(STORED));
  if (stored?.version !== VERSION) return { version: VERSION, turns: [], models: [], system: "", draft: "" };
  for (const reply of stored.turns.flatMap((it) => it.replies)) reply.ending ??= "interrupted";
  return stored;
}

export const chat = restore();

export function save() {
  try {
    sessionStorage.setItem(STORED, JSON.stringify(chat));
  } catch {
    sessionStorage.removeItem(STORED); // an older text would pass for the whole chat
    toast("This chat is too long for the browser to keep. A reload will lose it.", "bad");
  }
}

export function forgetChat() {
  Object.assign(chat, { turns: [], system: "", draft: "" });
  save();
}

addEventListener("pagehide", save);

/** All that is shown on one side of the chat, up to the last prompt. */
export function messagesFor(side) {
  const messages = chat.system.trim() ? [{ role: "system", content: chat.system }] : [];
  for (const { prompt, replies } of chat.turns) {
    // A prompt with no answer joins the next, as many chat templates refuse two user messages in a row.
    if (messages.at(-1)?.role === "user") messages.at(-1).content += `\n\n${prompt}`;
    else messages.push({ role: "user", content: prompt });
    const { text } = replies[side] ?? replies[0];
    if (text.trim()) messages.push({ role: "assistant", content: text });
  }
  return messages;
}
