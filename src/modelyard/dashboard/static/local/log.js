import { get } from "../api.js";
import { h } from "../ui/dom.js";
import { openDialog } from "../ui/overlays.js";

const MOST_LINES = 2000;
// llama.cpp starts its lines with a time and a letter for their level.
const TONES = {
  bad: /^[\d.]+ E |\b(error|failed|fatal|traceback|exception|out of memory|segmentation fault)\b/i,
  warn: /^[\d.]+ W |\bwarn(ing)?\b/i,
};
const toneOf = (line) => Object.keys(TONES).find((tone) => TONES[tone].test(line));

/** A dialog that follows a model's engine output. */
export async function openLog(model, node_id) {
  const dialog = openDialog({ size: "large" });
  const output = h("div.code.log", { tabindex: 0, role: "log", autofocus: true });
  const status = h("p.muted");
  dialog.show({ title: `Engine log: ${model}`, body: [output, status] });
  for (let after = 0; dialog.isOpen(); await new Promise((wake) => setTimeout(wake, 1000))) {
    if (document.hidden) continue;
    try {
      const { lines, next } = await get("logs", { model, after, node_id });
      const isAtEnd = output.scrollHeight - output.scrollTop - output.clientHeight < 40;
      after = next;
      output.append(...lines.map((line) => h("div", { class: toneOf(line) }, line)));
      while (output.childElementCount > MOST_LINES) output.firstChild.remove();
      if (isAtEnd) output.scrollTop = output.scrollHeight;
      status.textContent = output.firstChild
        ? "Following."
        : "Nothing yet. Its engine writes here once it is loaded.";
    } catch (error) {
      status.textContent = error.message;
      if (error.status === 401) return dialog.close(); // the dialog for signing in has opened
    }
  }
}
