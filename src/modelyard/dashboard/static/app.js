// The frame: navigation, signing in, and keeping the open page fresh.
//
// A page is a function that takes `{ query, redraw, refresh, signal }` and returns
// `{ load, render, seconds }`. `load` gets the data, again every `seconds`, and `render` turns it into nodes.

import { get, storeKey, storedKey, takeToken } from "./api.js";
import { watchRefusal } from "./config/refusal.js";
import { apiPage } from "./pages/api.js";
import { backendsPage } from "./pages/backends.js";
import { configPage } from "./pages/config.js";
import { decisionsPage } from "./pages/decisions.js";
import { keysPage } from "./pages/keys.js";
import { localPage } from "./pages/local.js";
import { modelsPage } from "./pages/models.js";
import { overviewPage } from "./pages/overview.js";
import { playgroundPage } from "./pages/playground.js";
import { requestsPage } from "./pages/requests.js";
import { usagePage } from "./pages/usage.js";
import { forgetChat } from "./playground/chat.js";
import { h, show } from "./ui/dom.js";
import { icon } from "./ui/icons.js";
import { dismissDialogs, openDialog } from "./ui/overlays.js";
import { button, empty, notice } from "./ui/widgets.js";

// Each with its title and its place in the sidebar.
const PAGES = {
  overview: [overviewPage, "Overview", "Monitor"],
  requests: [requestsPage, "Requests", "Monitor"],
  usage: [usagePage, "Usage", "Monitor"],
  playground: [playgroundPage, "Playground", "Run"],
  local: [localPage, "Local models", "Run"],
  backends: [backendsPage, "Backends", "Run"],
  models: [modelsPage, "Models", "Build", "Routing"],
  decisions: [decisionsPage, "Decisions", "Build", "Routing"],
  keys: [keysPage, "Keys and teams", "Build"],
  config: [configPage, "Config", "Build"],
  api: [apiPage, "API reference", "Build"],
};
const root = document.documentElement;
const main = document.getElementById("page");
let visit;
let signInDialog;
let refreshPage;
const refusal = watchRefusal(() => refreshPage());

function drawSidebar(current) {
  const link = (name) =>
    h("a", { href: `#/${name}`, "aria-current": name === current && "page" }, icon(name), PAGES[name][1]);
  const group = (title) => {
    const names = Object.keys(PAGES).filter((name) => PAGES[name][2] === title);
    const inner = names.filter((name) => PAGES[name][3]);
    return h(
      "div.group",
      { role: "group", "aria-label": title },
      h("span.label", title),
      inner.length > 0 && [h("span.branch", icon("routing"), "Routing"), h("div.inner", inner.map(link))],
      names.filter((name) => !inner.includes(name)).map(link),
    );
  };
  show(
    document.getElementById("sidebar"),
    h("button.skip", { onclick: () => main.focus() }, "Skip to content"),
    h("a.brand", { href: "#/overview" }, h("img", { src: "logo.svg", alt: "" }), "modelyard"),
    h("nav", { "aria-label": "Pages" }, ["Monitor", "Run", "Build"].map(group)),
    h(
      "div.foot",
      button("Theme", switchTheme, { icon: "theme", kind: "quiet" }),
      button(storedKey() ? "Sign out" : "Sign in", storedKey() ? signOut : signIn, {
        icon: "key",
        kind: "quiet",
      }),
    ),
  );
  document.querySelector("[aria-current=page]").scrollIntoView({ block: "nearest", inline: "center" });
}

function switchTheme() {
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  const next = (root.dataset.theme || system) === "dark" ? "light" : "dark";
  root.dataset.theme = next === system ? "" : next;
  localStorage.setItem("modelyard.theme", root.dataset.theme);
}

function signOut() {
  storeKey(null);
  forgetChat();
  location.reload();
}

function signIn() {
  if (signInDialog?.isOpen()) return;
  const key = h("input", { type: "password", required: true, autofocus: true, pattern: " *[!-~]+ *" });
  const remember = h("input", { type: "checkbox" });
  signInDialog = openDialog({ size: "small", interrupts: true });
  signInDialog.show({
    title: "Sign in",
    body: [
      h(
        "p.muted",
        "On the gateway's machine, run ",
        h("code", "modelyard dashboard"),
        " and open the link that it prints. Or paste that link, or an admin key, here.",
      ),
      h("label.field", h("span", "Admin key"), key),
      h("label.check", remember, "Remember it in this browser"),
    ],
    action: "Sign in",
    async submit() {
      storeKey(key.value.trim().split("#token=").pop(), remember.checked);
      await get("config").catch((error) => {
        storeKey(null);
        throw error.status === 401 ? new Error("This is not an admin key of this gateway.") : error;
      });
      signInDialog.close();
      open();
    },
  });
}

function open() {
  takeToken();
  const [path, search] = location.hash.slice(2).split("?");
  const name = Object.hasOwn(PAGES, path) ? path : "overview";
  const [makePage, title, ...groups] = PAGES[name];
  visit?.abort();
  const { signal } = (visit = new AbortController());
  let data, failure, timer;
  let loads = 0;
  const page = makePage({ query: new URLSearchParams(search), redraw, refresh, signal });

  function content() {
    const retry = button("Try again", refresh);
    if (failure?.status === 401)
      return empty("key", "Sign in to see this page", "", button("Sign in", signIn));
    if (failure && !data) return empty("alert", "This page could not be loaded", failure.message, retry);
    if (!data)
      return h("div.skeleton", { role: "progressbar", "aria-label": "Loading" }, h("i"), h("i"), h("i"));
    return page.render(data);
  }

  function redraw() {
    if (signal.aborted) return;
    const isStale = failure && data && failure.status !== 401;
    show(
      main,
      h(
        "header.title",
        h("div", h("p.crumbs", groups.join(" / ")), h("h1", title)),
        data && page.actions?.(data),
      ),
      h("div.refusal", refusal.banner()),
      h("div.stale", isStale && notice("bad", `${failure.message} What you see may be out of date.`)),
      h("div.content", { key: name, "data-ready": Boolean(data) }, content()),
    );
  }

  async function refresh() {
    const turn = ++loads;
    clearTimeout(timer);
    const outcome = await page.load().then(
      (value) => [value],
      (error) => [data, error],
    );
    if (turn !== loads || signal.aborted) return;
    [data, failure] = outcome;
    redraw();
    // A hidden tab asks for nothing, and neither does one that lacks its key.
    if (page.seconds && failure?.status !== 401) {
      timer = setTimeout(() => document.hidden || signal.aborted || refresh(), page.seconds * 1000);
    }
  }

  refresh(); // first, so that the gateway works while the frame is drawn
  refreshPage = refresh;
  refusal.check();
  document.title = `${title} · modelyard`;
  drawSidebar(name);
  redraw();
  document.addEventListener("visibilitychange", () => document.hidden || refresh(), { signal });
}

addEventListener("key-needed", signIn);
// The second click of a double click would press whatever the first one put there, such as Stop or Apply.
addEventListener(
  "click",
  (event) => {
    if (event.detail < 2 || !event.target.closest("button")) return;
    event.preventDefault();
    event.stopPropagation();
  },
  { capture: true },
);
addEventListener("hashchange", () => {
  dismissDialogs();
  main.focus();
  scrollTo(0, 0);
  open();
});
addEventListener("keydown", (event) => {
  const search = main.querySelector("[type=search]");
  if (event.key === "/" && search && !event.target.closest("input, textarea, select, dialog")) {
    event.preventDefault();
    search.focus();
  }
});
open();
