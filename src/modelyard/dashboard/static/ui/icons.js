import { h } from "./dom.js";

// Strokes on a grid of 16.
const PATHS = {
  overview: "M2 2.5h5v6H2zM9.5 2.5H14V6H9.5zM9.5 8.5H14v5H9.5zM2 11h5v2.5H2z",
  requests: "M1.5 8h3l2-5 3 10 2-5h3",
  usage: "M3 13.5V9M8 13.5v-11M13 13.5V6",
  playground: "M2 3h12v8H7l-3 2.5V11H2z",
  local: "M4 4h8v8H4zM6.5 1.5V4M9.5 1.5V4M6.5 12v2.5M9.5 12v2.5M1.5 6.5H4M1.5 9.5H4M12 6.5h2.5M12 9.5h2.5",
  backends: "M2 2.5h12V7H2zM2 9h12v4.5H2zM4.5 4.75h.1M4.5 11.25h.1",
  routing: "M1.5 8h13M3 8c4 0 3-4.5 7-4.5h4.5M3 8c4 0 3 4.5 7 4.5h4.5",
  models: "M8 1.5l5.5 3.2v6.6L8 14.5l-5.5-3.2V4.7zM2.5 4.7L8 8l5.5-3.3M8 8v6.5",
  decisions: "M8 1.5L14.5 8 8 14.5 1.5 8z",
  config: "M3.5 1.5h6l3 3v10h-9zM6 8h4M6 11h4",
  keys: "M6 7.5a2.5 2.5 0 100-5 2.5 2.5 0 000 5zM1.5 13.5a4.5 4.5 0 019 0M11 2.8a2.5 2.5 0 010 4.4M12.5 9.8a4.5 4.5 0 012 3.7",
  api: "M5 4.5L1.5 8 5 11.5M11 4.5L14.5 8 11 11.5M9 3L7 13",
  theme: "M8 2a6 6 0 106 6A4.5 4.5 0 018 2z",
  key: "M7.5 8.5a3 3 0 10-1 4.6 3 3 0 001-4.6L13.5 2.5M11.5 4.5l2 2",
  alert: "M8 2l6.5 11.5h-13zM8 6.5v3M8 11.5v.1",
  plus: "M8 3v10M3 8h10",
  close: "M4 4l8 8M12 4l-8 8",
  download: "M8 2v8M4.5 7L8 10.5 11.5 7M2.5 13.5h11",
  send: "M8 13V3M3.5 7.5L8 3l4.5 4.5",
  copy: "M5.5 5.5h8v8h-8zM2.5 10.5v-8h8",
};

export const icon = (name) =>
  h("svg.icon", { viewBox: "0 0 16 16", "aria-hidden": "true" }, h("path", { d: PATHS[name] }));
