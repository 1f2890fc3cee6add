// Builds and updates nodes. Strings only ever become text nodes and attribute values, never markup.

const SVG_TAGS = new Set(["svg", "path", "rect", "line"]);
const handlers = new WeakMap();
const flat = (children) => children.flat(Infinity).filter((it) => it != null && it !== false && it !== "");

/** `h("a.quiet", { href }, "text", node)`. A node with a `key` is replaced, not updated, when its key changes. */
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const node = SVG_TAGS.has(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  const {
    class: more,
    style,
    key,
    ...properties
  } = children[0]?.constructor === Object ? children.shift() : {};
  if (more) classes.push(more);
  if (classes.length) node.setAttribute("class", classes.join(" "));
  if (key != null) node.dataset.key = key;
  // The content security policy allows styles through the object model only.
  for (const [name, value] of Object.entries(style ?? {})) node.style.setProperty(name, value);
  for (const [name, value] of Object.entries(properties)) {
    if (name.startsWith("on")) {
      // The browser cancels an event whose handler returns false, as `isEnter && act()` would.
      node[name] = value ? (event) => void value(event) : null;
      handlers.set(node, [...(handlers.get(node) ?? []), name]);
    } else if (value != null && value !== false) {
      node.setAttribute(name, value === true ? "" : value);
    }
  }
  for (const child of flat(children)) node.append(child);
  return node;
}

/** Makes `parent` hold these children, keeping focus, selection, scrolling and what was typed. */
export function show(parent, ...children) {
  const old = [...parent.childNodes];
  const wanted = flat(children).map((it) => (it instanceof Node ? it : document.createTextNode(it)));
  wanted.forEach((node, index) => (old[index] ? update(old[index], node) : parent.append(node)));
  for (const node of old.slice(wanted.length)) node.remove();
}

function update(old, node) {
  if (old.nodeName !== node.nodeName || old.dataset?.key !== node.dataset?.key) return old.replaceWith(node);
  if (old.nodeType === Node.TEXT_NODE) {
    if (old.data !== node.data) old.data = node.data;
    return;
  }
  for (const name of new Set([...old.getAttributeNames(), ...node.getAttributeNames()])) {
    const value = node.getAttribute(name);
    if (name === "open" || value === old.getAttribute(name)) continue;
    if (name === "style") old.style.cssText = node.style.cssText;
    else if (value === null) old.removeAttribute(name);
    else old.setAttribute(name, value);
  }
  for (const name of [...(handlers.get(old) ?? []), ...(handlers.get(node) ?? [])]) old[name] = node[name];
  handlers.set(old, handlers.get(node));
  // What is in an unmanaged node is put there by its maker, as a stream is.
  if (!old.hasAttribute("data-unmanaged")) show(old, [...node.childNodes]);
}
