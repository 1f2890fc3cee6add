// The whole document as text, checked while it is typed.

import { get, post } from "../api.js";
import { problemText, review } from "../models/review.js";
import { h, show } from "../ui/dom.js";
import { plural } from "../ui/format.js";
import { openDialog } from "../ui/overlays.js";
import { button, notice } from "../ui/widgets.js";

const PAUSE_MS = 300;

function selectLine(area, line) {
  const lines = area.value.split("\n");
  const start = lines.slice(0, line - 1).reduce((total, it) => total + it.length + 1, 0);
  area.focus();
  area.setSelectionRange(start, start + (lines[line - 1] ?? "").length);
  area.scrollTo(0, (line - 4) * parseFloat(getComputedStyle(area).lineHeight));
}

/** Tab is left to move the focus, so Enter keeps the indentation. */
function keepIndent(event) {
  const { value, selectionStart } = event.target;
  if (event.key !== "Enter" || event.isComposing) return;
  event.preventDefault();
  if (event.ctrlKey || event.metaKey) return event.target.form.requestSubmit();
  const line = value.slice(0, selectionStart).split("\n").pop();
  // Unlike setRangeText, this can be undone.
  document.execCommand("insertText", false, `\n${line.match(/^ */)[0]}`);
}

/** With `version`, it starts from that earlier text instead of the file. `line` is selected. */
export async function editText(config, onApplied, version, line) {
  let opened = await get("config/text", { version });
  let problems = [];
  let timer;
  let turns = 0;
  let checking;
  const gutter = h("div.gutter", { "aria-hidden": "true" });
  const findings = h("div.findings", { role: "status" });
  const area = h("textarea", {
    "aria-label": "Document",
    autofocus: true,
    spellcheck: "false",
    autocapitalize: "off",
    wrap: "off",
    onkeydown: keepIndent,
    onscroll: () => (gutter.scrollTop = area.scrollTop),
    oninput() {
      drawGutter();
      clearTimeout(timer);
      timer = setTimeout(check, PAUSE_MS);
    },
  });
  const edit = () => ({
    text: area.value,
    text_version: version,
    revision: version ? null : opened.revision,
  });

  function drawGutter() {
    const top = (line) => ({ top: `calc(${line - 1}lh + 8px)` });
    const mark = (it) => h("i", { class: it.severity === "error" ? "bad" : "warn", style: top(it.line) });
    const numbers = area.value.split("\n").map((_, index) => index + 1);
    show(gutter, numbers.join("\n"), problems.filter((it) => it.line).map(mark));
    gutter.scrollTop = area.scrollTop;
  }

  function finding(it) {
    const place = it.line && button(`Line ${it.line}`, () => selectLine(area, it.line), { kind: "quiet" });
    return notice(it.severity === "error" ? "bad" : "warn", place, problemText({ ...it, line: null }));
  }

  async function check() {
    const turn = ++turns;
    await checking; // one at a time, as a long document takes the gateway a while
    if (turn !== turns) return;
    checking = post("config/check", edit()).catch((error) => ({ error, problems: [] }));
    const outcome = await checking;
    if (turn !== turns) return;
    problems = outcome.problems.toSorted((a, b) => (b.severity === "error") - (a.severity === "error"));
    drawGutter();
    if (outcome.error?.code === "config_changed") {
      // A restart changes the revision too.
      const now = await get("config/text").catch(() => null);
      if (now?.text === opened.text) return check((opened = now));
      const bringIn = button("Bring in its changes", () => catchUp().then(check, check));
      show(findings, notice("warn", "The file has changed since you opened it. ", bringIn));
    } else if (outcome.error) show(findings, notice("bad", outcome.error.message));
    else show(findings, problems.length ? problems.map(finding) : h("span.state.good", "No problems"));
  }

  /** Carries what was typed over to the file as it is now. Returns how many places clash. */
  async function catchUp() {
    const typed = area.value;
    const merged = await post("config/text/merge", { opened: opened.text, text: typed });
    if (area.value !== typed) return catchUp();
    opened = { text: merged.opened, revision: merged.revision };
    if (merged.text !== typed) area.value = merged.text;
    return merged.conflicts;
  }

  async function currentEdit() {
    const clashes = version ? 0 : await catchUp();
    check();
    if (!clashes) return edit();
    throw new Error(
      `The file has changed in ${plural(clashes, "place")} that you changed too. ` +
        "Both are now in your text, between <<<<<<< and >>>>>>>. Keep what you want, and review again.",
    );
  }

  const dialog = openDialog({ size: "large" });
  area.value = opened.text;
  area.setSelectionRange(0, 0);
  drawGutter();
  dialog.show({
    title: version ? `Edit version ${version}` : "Edit the document",
    body: [
      h("div.editor", gutter, area),
      findings,
      area.value.includes("${HIDDEN_") &&
        h("small", "Each ${HIDDEN_…} stands for a secret, and keeps it. To change one, type over it."),
    ],
    action: "Review",
    submit: () => review(dialog, currentEdit, config, onApplied, { askedOf: "auto" }),
  });
  if (line) selectLine(area, line);
  check();
}
