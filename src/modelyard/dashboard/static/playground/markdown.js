// Replies as Markdown. A reply is a stranger's text: its HTML stays text, its images become links, and
// what the renderer makes of it is sanitised all the same.

import { h } from "../ui/dom.js";

const SAFE = {
  ALLOWED_TAGS: "p br hr h1 h2 h3 h4 h5 h6 em strong s a code pre blockquote ul ol li"
    .concat(" table thead tbody tr th td")
    .split(" "),
  ALLOWED_ATTR: ["href", "title", "start", "align"],
  ADD_URI_SAFE_ATTR: ["start", "align"],
  ALLOWED_URI_REGEXP: /^(https?:\/\/|mailto:)/i,
  ALLOW_ARIA_ATTR: false,
  ALLOW_DATA_ATTR: false,
  RETURN_DOM_FRAGMENT: true,
};
// An unfinished block is parsed again as it grows: each time while it is short, and then only once it has
// grown by a share of its length. So the work is proportional to the reply, whatever its shape.
const SHORT_BLOCK = 2000;
const GROWTH = 1 / 16;
// Finished blocks are grouped, so that the browser need not go over each of them for every frame.
const BLOCKS_IN_A_GROUP = 40;
let renderer, loading;

/** Until this resolves, replies are shown as plain text. */
export function loadMarkdown() {
  return (loading ??= addLibraries().catch(() => (loading = null)));
}

async function addLibraries() {
  const source = await (await fetch("markdown.js")).text();
  // The content security policy runs this script only if it has the hash of the one that we ship.
  const policy = globalThis.trustedTypes?.createPolicy("markdown", { createScript: () => source });
  document.head.append(Object.assign(h("script"), { text: policy?.createScript("") ?? source }));
  renderer = globalThis.markdownit({ html: false, linkify: true, breaks: true });
  renderer.linkify.set({ fuzzyLink: false }); // main.py is a file, not a site in Paraguay
  const { rules } = renderer.renderer;
  const { escapeHtml } = renderer.utils;
  rules.image = (tokens, at) =>
    `<a href="${escapeHtml(tokens[at].attrGet("src"))}">Image: ${escapeHtml(tokens[at].content)}</a>`;
  // A style attribute would be refused by the policy.
  rules.th_open = rules.td_open = (tokens, at) =>
    `<${tokens[at].tag} align="${tokens[at].attrGet("style")?.split(":")[1] ?? "left"}">`;
}

function nodesOf(tokens) {
  const nodes = globalThis.DOMPurify.sanitize(renderer.renderer.render(tokens, renderer.options, {}), SAFE);
  for (const link of nodes.querySelectorAll("a[href]"))
    Object.assign(link, { target: "_blank", rel: "noopener noreferrer" });
  for (const wide of nodes.querySelectorAll("pre, table")) wide.tabIndex = 0; // they scroll by keyboard
  for (const block of nodes.children) if (block.tagName !== "PRE") block.dir = "auto";
  return nodes;
}

/** Returns a function that shows in `parent` a text that only ever grows. */
export function markdownIn(parent) {
  let [settled, parsed, shown] = [0, 0, 0]; // offsets in the text
  let open = [];
  let group, isFinal;
  const unparsed = h("div.unparsed");

  function parse(rest) {
    const tokens = renderer.parse(rest, {});
    // The last block may still turn out to belong to the one before it, as a list's next item does.
    const starts = tokens.filter((it) => it.level === 0 && it.nesting >= 0);
    const firstOpen = starts.length > 2 ? tokens.indexOf(starts.at(-2)) : 0;
    if (firstOpen) {
      const lines = rest.split(/(?<=\n|\r(?!\n))/, tokens[firstOpen].map[0]);
      settled += lines.join("").length;
      if (!group || group.childElementCount > BLOCKS_IN_A_GROUP) parent.append((group = h("div.blocks")));
      group.append(nodesOf(tokens.slice(0, firstOpen)));
    }
    for (const node of open) node.remove();
    open = [...nodesOf(tokens.slice(firstOpen)).childNodes];
    unparsed.replaceChildren();
    parent.append(...open);
    const isInCode = tokens.at(-1)?.type === "fence";
    (isInCode ? parent.lastElementChild : parent).append(unparsed);
  }

  return (text, isWhole) => {
    if (isFinal) return;
    if (renderer && isWhole) {
      isFinal = true;
      return parent.replaceChildren(nodesOf(renderer.parse(text, {})));
    }
    const held = parsed - settled;
    if (renderer && text.length > parsed && (held < SHORT_BLOCK || text.length - parsed > held * GROWTH)) {
      parse(text.slice(settled));
      parsed = text.length;
    } else if (text.length > shown) {
      unparsed.append(text.slice(shown));
      if (!unparsed.parentNode) parent.append(unparsed);
    }
    shown = text.length;
  };
}
