import { h } from "../ui/dom.js";

/** The gateway's messages put commands in backticks. */
export const withCommands = (text) =>
  text.split(/`([^`]+)`/).map((it, index) => (index % 2 ? h("code", it) : it));

/** Why something failed, to stand under its state. */
export const cause = (text) => text && h("small.cause", withCommands(text));
