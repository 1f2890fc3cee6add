// What every page says while the file on disk is not the config that serves.

import { get, getIfAllowed } from "../api.js";
import { isSame } from "../models/merge.js";
import { problemText, review } from "../models/review.js";
import { h } from "../ui/dom.js";
import { reporting } from "../ui/overlays.js";
import { button, notice } from "../ui/widgets.js";
import { editText } from "./editor.js";

const SECONDS = 3;
const MOST_SHOWN = 3;

/** Calls `onChange` when the refusal comes, changes or goes. `check` looks at once, and `banner` draws it. */
export function watchRefusal(onChange) {
  let refusal = null;
  let mayLook = true;
  let turns = 0;
  const withConfig = (open) => reporting(async () => open(await get("config")));
  const restore = withConfig((config) => review(null, { restore: "served" }, config, check));
  const mend = withConfig((config) => editText(config, check, undefined, refusal?.problems[0]?.line));

  function banner() {
    if (!refusal) return null;
    const { problems, needsKey, can_restore } = refusal;
    const more = problems.length - MOST_SHOWN;
    return notice(
      "bad",
      h("b", "The config file was refused, so the last good config still serves."),
      needsKey && h("p", "Sign in to see why."),
      problems.slice(0, MOST_SHOWN).map((it) => h("p", problemText(it))),
      more > 0 && h("p", `The editor lists ${more} more.`),
      can_restore &&
        h("div.row", button("Mend the file", mend), button("Restore the last good text", restore)),
    );
  }

  async function read() {
    const summary = await getIfAllowed("summary");
    mayLook = Boolean(summary);
    if (!summary?.is_config_refused) return null;
    return (await getIfAllowed("config/refusal")) ?? { needsKey: true, problems: [] };
  }

  async function check() {
    const turn = ++turns;
    // The page itself says so when the gateway cannot be reached.
    const now = await read().catch(() => refusal);
    if (turn !== turns || isSame(now, refusal)) return;
    refusal = now;
    onChange();
  }

  setInterval(() => mayLook && !document.hidden && check(), SECONDS * 1000);
  return { check, banner };
}
