// The last step of every edit: its diff and its problems, and then applying it.

import { post } from "../api.js";
import { samples } from "../decisions/samples.js";
import { withCommands } from "../local/cause.js";
import { h } from "../ui/dom.js";
import { openDialog, toast } from "../ui/overlays.js";
import { notice, nothing } from "../ui/widgets.js";

const CHANGES = { "+": "added", "-": "removed", "@": "hunk" };
const NOT_SAVED =
  "Nothing was saved: the file has changed since your review, or the gateway has restarted. Check it again.";

function diff(text) {
  let number = 0;
  const line = (it) => {
    if (it[0] === "@") number = Number(it.match(/\+(\d+)/)[1]);
    return h("div", { class: CHANGES[it[0]] }, h("i", "+ ".includes(it[0]) && String(number++)), it);
  };
  return h(
    "div.code.diff",
    { tabindex: 0, role: "group", "aria-label": "Changes" },
    text.split("\n").map(line),
  );
}

export function problemText({ key, line, message, remedy }) {
  const place = [line && `Line ${line}`, key].filter(Boolean).join(", ");
  return [place && h("b", `${place}: `), withCommands(`${message}. ${remedy}`)];
}

const problem = (it) => notice(it.severity === "error" ? "bad" : "warn", problemText(it));

/**
 * `config` is the answer of GET /config. `wanted` is an edit, or a function that makes one from the file as it
 * is now. If the file changes before Apply, the edit is reviewed again. With `askedOf`, a name that clients ask
 * for, sample prompts can be routed.
 */
export async function review(dialog, wanted, config, onApplied, { askedOf, isAgain } = {}) {
  const edit = typeof wanted === "function" ? await wanted() : wanted;
  const preview = await post("config/preview", edit);
  const errors = preview.problems.filter((it) => it.severity === "error");
  const warnings = preview.problems.filter((it) => it.severity !== "error");
  // What the edit would break comes before its diff. Warnings about a line of the file come after.
  const [effects, remarks] = [warnings.filter((it) => !it.line), warnings.filter((it) => it.line)];
  // A refused file is worth trying again as it is, since what it lacked may have come.
  const hasEffect = Boolean(preview.diff) || preview.stored_keys.length > 0 || config.is_refused;
  const isRemoval = preview.summary.startsWith("Remove ");
  const whereItGoes = config.is_named
    ? "."
    : ", which modelyard reads whenever it is started without --config.";
  (dialog ??= openDialog()).show({
    title: `Review: ${preview.summary}`,
    replacesStep: isAgain,
    body: [
      isAgain && notice("warn", NOT_SAVED),
      errors.map(problem),
      effects.map(problem),
      preview.diff && diff(preview.diff),
      preview.stored_keys.map((name) => h("p", `The key is saved as "${name}" in the private key file.`)),
      !hasEffect && !errors.length && nothing("This changes nothing."),
      remarks.map(problem),
      edit.restore && h("p", "The text that this replaces is kept under Config, among the earlier versions."),
      askedOf && !errors.length && samples(edit, askedOf),
      h("p.muted", "Takes effect at once, and is saved to ", h("span.mono", config.file), whereItGoes),
    ],
    action: "Apply",
    isBlocked: errors.length > 0 || !hasEffect,
    isDangerous: isRemoval,
    async submit() {
      try {
        await post("config/apply", { ...edit, revision: preview.revision });
      } catch (error) {
        if (error.status !== 409) throw error;
        return review(dialog, wanted, config, onApplied, { askedOf, isAgain: true });
      }
      dialog.close();
      toast(`Applied: ${preview.summary}`);
      await onApplied();
    },
  });
}
