// What keys and teams have in common: the form for their terms, and how those read in a list.

import { get, patch, post } from "../api.js";
import { h } from "../ui/dom.js";
import { COUNT, fieldsOf, grid } from "../ui/fields.js";
import { compact, costs, count, date, exactMoney, money, plural } from "../ui/format.js";
import { openDialog, reporting } from "../ui/overlays.js";
import { badge, button, meter, muted, notice } from "../ui/widgets.js";

const AMOUNT = {
  kind: "number",
  inputmode: "decimal",
  pattern: " *(\\d+\\.?\\d*|\\.\\d+) *",
  title: "A number such as 20 or 12.50",
};

export const pathOf = (kind, name) => `${kind}s/${encodeURIComponent(name)}`;

/** The fields of a request's body, with their choices and defaults. */
export async function bodyFields(path) {
  const { paths, components } = await get("openapi.json");
  const { schema } = paths[`/router/v1/${path}`].post.requestBody.content["application/json"];
  const named = [schema, ...(schema.anyOf ?? [])].find((it) => it.$ref);
  return (named ? components.schemas[named.$ref.split("/").pop()] : schema).properties;
}

/**
 * Makes a key or a team, or edits `old`. Only what was changed is sent, so another admin's edit stays.
 * `own` gives the fields that only this kind has, and `saved` gets the gateway's answer.
 */
export async function openTerms({ kind, old, warning, own, saved }) {
  const schema = await bodyFields(`${kind}s`);
  const isSet = ([name, value]) => name in schema && value !== schema[name].default;
  const before = Object.fromEntries(Object.entries(old ?? {}).filter(isSet));
  const terms = structuredClone(before);
  const field = fieldsOf(terms);
  const usual = (name) => ({ placeholder: schema[name].default });
  const dialog = openDialog();
  dialog.show({
    title: old ? `Edit ${old.name}` : `New ${kind}`,
    body: [
      warning && notice("warn", warning),
      grid(
        !old && field("Name", "name", { required: true, autofocus: true, full: true }),
        own?.(field),
        field("Models", "models", {
          kind: "list",
          full: true,
          placeholder: "Any",
          hint: "Names or patterns, with commas between them: auto, claude-*",
        }),
        field("Requests a minute", "requests_per_minute", { ...COUNT, placeholder: "No limit" }),
        field("Tokens a minute", "tokens_per_minute", { ...COUNT, placeholder: "No limit" }),
        field("Budget", "budget", { ...AMOUNT, placeholder: "None" }),
        h(
          "div.pair",
          field("Currency", "budget_currency", { ...usual("budget_currency"), pattern: " *[A-Za-z]{3} *" }),
          field("Period, in UTC", "budget_period", {
            ...usual("budget_period"),
            choices: schema.budget_period.enum.filter((it) => it !== schema.budget_period.default),
          }),
        ),
        field("Private models only", "private_only", { kind: "switch" }),
      ),
    ],
    action: old ? "Save" : `Make the ${kind}`,
    async submit() {
      terms.budget_currency &&= terms.budget_currency.toUpperCase();
      const changes = Object.keys(schema)
        .filter((name) => JSON.stringify(terms[name]) !== JSON.stringify(before[name]))
        .map((name) => [name, terms[name] ?? null]);
      if (old && !changes.length) return dialog.close();
      const body = Object.fromEntries(changes);
      const answer = await (old ? patch(pathOf(kind, old.name), body) : post(`${kind}s`, body));
      dialog.close();
      saved(answer);
    },
  });
}

function limitsOf(terms) {
  const rates = [
    terms.requests_per_minute && `${count(terms.requests_per_minute)} requests`,
    terms.tokens_per_minute && `${compact(terms.tokens_per_minute)} tokens`,
  ].filter(Boolean);
  const lines = [
    terms.models?.join(", "),
    terms.private_only && "private models only",
    rates.length > 0 && `${rates.join(" and ")} a minute`,
  ].filter(Boolean);
  return lines.length ? lines.map((it) => h("div.limit", it)) : muted("none");
}

export const isSpent = (terms) => terms?.budget != null && terms.spent >= terms.budget;

function budgetOf(terms) {
  const { budget, budget_currency: currency, budget_period: period, spent, resets_at: resetsAt } = terms;
  if (budget == null) return muted("none");
  const text = `${money(spent, currency)} of ${exactMoney(budget, currency)}`;
  return h(
    "div.budget",
    { class: isSpent(terms) ? "bad" : "violet", title: resetsAt && `Starts again on ${date(resetsAt)}` },
    h("small", `${text} ${period === "total" ? "in all" : `a ${period}`}`),
    meter(budget ? spent : 1, budget || 1, "Spent"),
    isSpent(terms) && badge("used up", "bad"),
  );
}

/** From a row of the usage report, if there is one. */
const usageOf = (row) =>
  row ? [h("div", costs(row.cost)), h("small", plural(row.requests, "request"))] : muted("unused");

export const rowAction = (label, terms, open) =>
  button(label, reporting(open), { kind: "quiet", "aria-label": `${label} ${terms.name}` });

export const termsColumns = (heading, name, usage, actions) => [
  [heading, name],
  ["Limits", limitsOf],
  ["Budget", budgetOf],
  ["Last 30 days", (it) => usageOf(usage.get(it.name)), "number used"],
  ["", actions, "actions"],
];
