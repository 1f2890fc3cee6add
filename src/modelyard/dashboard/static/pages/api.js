// The control API's OpenAPI description, made readable.

import { download, gatewayUrl, get, send } from "../api.js";
import { withCommands } from "../local/cause.js";
import { h } from "../ui/dom.js";
import { reporting } from "../ui/overlays.js";
import { badge, button, card, mono, muted, snippet, table, twoLines } from "../ui/widgets.js";

const TONES = { get: "info", post: "good", delete: "bad" };
const DEEPEST = 2;

function reference(description) {
  const resolved = (schema = {}) => {
    if (schema.$ref)
      return { ...description.components.schemas[schema.$ref.split("/").pop()], ...schema, $ref: null };
    const options = schema.anyOf?.filter((it) => it.type !== "null");
    return options?.length === 1 ? { ...resolved(options[0]), ...schema, anyOf: null } : schema;
  };

  function typeOf(written) {
    const schema = resolved(written);
    if (schema.enum) return schema.enum.join(" | ");
    if (schema.anyOf) return schema.anyOf.map(typeOf).join(" | ");
    return schema.type === "array" ? `list of ${typeOf(schema.items)}` : (schema.type ?? "any");
  }

  function members(written, prefix = "", depth = 0) {
    const schema = resolved(written);
    if (schema.items) return members(schema.items, prefix && `${prefix.slice(0, -1)}[].`, depth);
    return Object.entries(schema.properties ?? {}).flatMap(([name, inner]) => [
      { name: prefix + name, schema: inner, required: schema.required?.includes(name) },
      ...(depth < DEEPEST ? members(inner, `${prefix}${name}.`, depth + 1) : []),
    ]);
  }

  function fields(title, rows, isInput) {
    const name = (it) => [
      mono(it.name),
      it.in && badge(it.in),
      isInput && it.required && badge("required", "warn"),
    ];
    const columns = [
      [title, (it) => twoLines(name(it), it.description ?? it.schema.description)],
      ["Type", (it) => muted(typeOf(it.schema))],
    ];
    return rows.length > 0 && table(columns, rows);
  }

  function curl(method, path, parameters, body) {
    // What the reader fills in is in capitals: curl would take braces for a list of addresses.
    const sample = (name) =>
      typeOf(parameters.find((it) => it.name === name).schema) === "integer" ? 1 : name.toUpperCase();
    const query = parameters
      .filter((it) => it.required && it.in === "query")
      .map((it) => `${it.name}=${sample(it.name)}`)
      .join("&");
    const url = gatewayUrl + path.slice(1).replace(/\{(\w+)\}/g, (_, name) => sample(name));
    const required = members(body).filter((it) => it.required && !it.name.includes("."));
    const example =
      resolved(body).examples?.[0] ??
      Object.fromEntries(required.map((it) => [it.name, it.schema.examples?.[0] ?? it.name.toUpperCase()]));
    const parts = [
      `curl${method === "get" ? "" : ` -X ${method.toUpperCase()}`} "${url}${query && `?${query}`}"`,
      '-H "Authorization: Bearer $ADMIN_KEY"',
      body && `-d '${JSON.stringify(example).replaceAll("'", "'\\''")}'`,
    ];
    return snippet(parts.filter(Boolean).join(" \\\n  "));
  }

  function operation({
    method,
    path,
    description: text = "",
    summary,
    parameters = [],
    requestBody,
    responses,
  }) {
    const json = (part) => part?.content?.["application/json"]?.schema;
    return h(
      "details.operation",
      h(
        "summary",
        badge(method.toUpperCase(), TONES[method]),
        mono(path),
        muted(text.split(/(?<=\.)\s/)[0].replaceAll("`", "") || summary),
      ),
      h(
        "div.stack.padded",
        text && h("p", withCommands(text)),
        fields("Parameter", parameters, true),
        fields("Body", members(json(requestBody)), true),
        fields("Answer", members(json(Object.values(responses)[0]))),
        curl(method, path, parameters, json(requestBody)),
      ),
    );
  }

  const operations = Object.entries(description.paths).flatMap(([path, methods]) =>
    Object.entries(methods).map(([method, it]) => ({ ...it, method, path })),
  );
  const areas = Object.groupBy(operations, (it) => it.tags?.[0] ?? it.path.split("/")[3]);
  return Object.keys(areas)
    .sort()
    .map((area) => card(area[0].toUpperCase() + area.slice(1), areas[area].map(operation)));
}

export const apiPage = () => ({
  load: () => get("openapi.json"),
  actions: () =>
    button(
      "openapi.json",
      reporting(() => download("openapi.json", send("GET", "router/v1/openapi.json"))),
      { icon: "download" },
    ),
  render: (description) => [h("p.muted", withCommands(description.info.description)), reference(description)],
});
