// How the document's words read, on the page and in its forms.

import { words } from "../ui/format.js";

const WORDING = {
  AND: "all of",
  OR: "any of",
  NOT: "not",
  match: "it counts as a match",
  no_match: "it counts as no match",
  fail_request: "the request is refused",
  gt: "Score above",
  gte: "Score at least",
  lt: "Score below",
  lte: "Score at most",
};

export const wording = (word) => WORDING[word] ?? words(word);
export const worded = (values) => values.map((it) => [it, wording(it)]);
