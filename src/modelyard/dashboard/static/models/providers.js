// The first step of Add Model: choosing a provider.

import { h, show } from "../ui/dom.js";
import { button, nothing } from "../ui/widgets.js";
import { connect } from "./connect.js";
import { manualSetup } from "./manual.js";

const GROUPS = {
  Popular: {
    openai: "OpenAI",
    anthropic: "Anthropic",
    gemini: "Google Gemini",
    openrouter: "OpenRouter",
    deepseek: "DeepSeek",
    mistral: "Mistral",
    groq: "Groq",
    xai: "xAI",
    "azure-openai": "Azure OpenAI",
  },
  "Your own server": {
    "openai-compatible": "OpenAI-compatible",
    "anthropic-compatible": "Anthropic-compatible",
    vllm: "vLLM",
    ollama: "Ollama",
    "llama-cpp": "llama.cpp",
    "lm-studio": "LM Studio",
    koboldcpp: "KoboldCpp",
    sglang: "SGLang",
  },
};
const NAMES = Object.assign({}, ...Object.values(GROUPS));

export function chooseProvider(dialog, context) {
  const providers = context.catalog.providers.map((it) => ({ ...it, title: NAMES[it.id] ?? it.id }));
  const groups = [
    ...Object.entries(GROUPS).map(([title, names]) => [
      title,
      Object.keys(names).map((id) => providers.find((it) => it.id === id)),
    ]),
    ["More", providers.filter((it) => !NAMES[it.id])],
  ];
  const list = h("div.stack");
  const tile = (provider) =>
    h(
      "button.tile",
      { type: "button", onclick: () => connect(dialog, context, provider) },
      h("b", provider.title),
      h("small", provider.base_url ? new URL(provider.base_url).host : "Your address"),
    );

  function draw(filter) {
    const matches = (it) => `${it.id} ${it.title}`.toLowerCase().includes(filter.trim().toLowerCase());
    const shown = groups
      .map(([title, all]) => [title, all.filter(matches)])
      .filter(([, some]) => some.length);
    const sections = shown.map(([title, some]) => h("div", h("h3", title), h("div.tiles", some.map(tile))));
    show(list, sections.length ? sections : nothing("No provider matches. Most work as OpenAI-compatible."));
  }
  draw("");

  const label = "Search providers";
  const search = h("input", {
    type: "search",
    placeholder: label,
    "aria-label": label,
    autofocus: true,
    oninput: () => draw(search.value),
    onkeydown: (event) => {
      if (event.key !== "Enter") return;
      event.preventDefault(); // or it would submit the next step
      list.querySelector("button")?.click();
    },
  });
  const manual = button("Manual setup", () => manualSetup(dialog, context));
  dialog.show({ title: "Add Model", body: [h("div.row.spread", search, manual), list] });
}
