// Groups of fields that both adding from a provider and manual setup have.

import { h } from "../ui/dom.js";
import { HIDDEN, fieldsOf, grid } from "../ui/fields.js";

const number = { kind: "number", inputmode: "decimal" };

export const titled = (title, ...content) => h("fieldset", h("legend", title), content);

export function cardFields(card) {
  const field = fieldsOf(card);
  return grid(
    field("Context window", "context_window_size", { ...number, placeholder: "tokens" }),
    field("Most output tokens", "max_output_tokens", number),
    field("Capabilities", "capabilities", { kind: "list", placeholder: "tools, image_input" }),
    field("Tags", "tags", { kind: "list", placeholder: "fast, cheap" }),
    field("Parameter size", "param_size", { placeholder: "8B" }),
    field("Description", "description"),
  );
}

export function pricingFields(model) {
  const field = fieldsOf(model);
  return grid(
    field("Input, per 1M tokens", "pricing.prompt_per_1m", number),
    field("Output, per 1M tokens", "pricing.completion_per_1m", number),
    field("Cached input, per 1M tokens", "pricing.cached_input_per_1m", number),
    field("Cache write, per 1M tokens", "pricing.cache_write_per_1m", number),
    field("Currency", "pricing.currency", { placeholder: "USD" }),
  );
}

export function deliveryFields(model, catalog) {
  const field = (label, key, options) => fieldsOf(model)(label, `reliability.${key}`, options);
  return grid(
    field("Retries", "retry_count", { ...number, placeholder: "0" }),
    field("Retry on", "retry_on", { placeholder: "connect-failure,refused-stream" }),
    field("Retriable status codes", "retriable_status_codes", { kind: "numbers", placeholder: "429, 529" }),
    field("Longest Retry-After", "retry_after_max", { placeholder: "10s" }),
    field("Connect timeout", "connect_timeout", { placeholder: "10s" }),
    field("Total timeout", "total_timeout", { placeholder: "the listener's" }),
    field("Idle timeout", "idle_timeout", { placeholder: "the listener's" }),
    field("Timeout for each try", "per_try_timeout", { placeholder: "none" }),
    field("Balancing", "lb_policy", { choices: catalog.choices.reliability.lb_policy }),
    field("Eject after failures in a row", "consecutive_5xx", { ...number, placeholder: "never" }),
    field("Health check path", "health_check_path", { placeholder: "/health" }),
    field("Health check interval", "health_check_interval", { placeholder: "10s" }),
    fieldsOf(model)("Private: it runs on my own machines", "private", { kind: "switch" }),
  );
}

export function keyFields(ref, storedKeys) {
  const field = fieldsOf(ref);
  const stored = (ref.api_key_stored || storedKeys.length > 0) && {
    choices: storedKeys.map((it) => it.name),
  };
  return [
    field("API key", "api_key", {
      type: ref.api_key?.startsWith("$") && ref.api_key !== HIDDEN ? "text" : "password",
      onfocus: ({ target }) => target.select(),
      autocomplete: "new-password",
      hint: "Kept in a private file, sent to this address only, and never shown again.",
    }),
    field("Or the variable that holds it", "api_key_env", {
      placeholder: "MY_API_KEY",
      hint: "In the gateway's environment.",
    }),
    stored && field("Or a stored key", "api_key_stored", { ...stored, placeholder: "None" }),
  ];
}
