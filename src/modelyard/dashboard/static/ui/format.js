// Numbers and times as people read them. What is unknown is a dash.

const known =
  (format) =>
  (value, ...rest) =>
    value == null ? "–" : format(value, ...rest);

/** A formatter takes milliseconds to make, so each is made when it is first needed, and kept. */
function formatting(Kind, locale) {
  const made = {};
  return (value, style) => (made[JSON.stringify(style)] ??= new Kind(locale, style)).format(value);
}
const asNumber = formatting(Intl.NumberFormat, "en");
const asTime = formatting(Intl.DateTimeFormat);
const time = (unix, style) => asTime(unix * 1000, { ...style, hourCycle: "h23" });

export const count = known((value) => asNumber(value, { maximumFractionDigits: 0 }));
export const compact = known((value) =>
  asNumber(value, { notation: "compact", maximumSignificantDigits: 3 }),
);
export const percent = (share, digits = 0) =>
  asNumber(share, { style: "percent", maximumFractionDigits: digits });
export const plural = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
export const clock = (unix) => time(unix, { timeStyle: "medium" });
export const day = (unix) => time(unix, { dateStyle: "medium" });
export const date = (unix) => time(unix, { dateStyle: "medium", timeStyle: "short" });
export const words = (name) => name.replaceAll("_", " ");
export const sum = (items, pick) => items.reduce((total, item) => total + (pick(item) ?? 0), 0);
export const tokens = known((value) =>
  value % 1024 || value % 1000 === 0 || value >= 2 ** 20 ? compact(value) : `${value / 1024}K`,
);

export const bytes = known((value) => {
  const power = Math.min(Math.floor(Math.log2(Math.max(value, 1)) / 10), 4);
  const amount = value / 1024 ** power;
  return `${amount.toFixed(power && amount < 100 ? 1 : 0)} ${["B", "KB", "MB", "GB", "TB"][power]}`;
});

export const duration = known((seconds) => {
  if (seconds < 0.9995) return `${Math.round(seconds * 1000)} ms`;
  if (seconds < 60) return `${Number(seconds.toFixed(seconds < 10 ? 1 : 0))} s`;
  return seconds < 5400 ? `${Math.round(seconds / 60)} min` : `${Number((seconds / 3600).toFixed(1))} h`;
});

export const money = known((amount, currency = "USD") => {
  if (amount > 0 && amount < 0.0001) return `< ${money(0.0001, currency)}`;
  let digits = {};
  if (amount && amount < 0.1) digits = { maximumSignificantDigits: amount < 0.01 ? 2 : 3 };
  else if (amount && amount < 1) digits = { maximumFractionDigits: 3 };
  return asNumber(amount, { style: "currency", currency, ...digits });
});

/** A price is shown as it was set, where a sum is rounded. */
export const exactMoney = known((amount, currency = "USD") =>
  asNumber(amount, { style: "currency", currency, maximumFractionDigits: 8 }),
);

/** Amounts by currency. */
export const costs = (amounts) =>
  Object.entries(amounts ?? {})
    .map(([currency, amount]) => money(amount, currency))
    .join(" + ") || "–";

// Usage is summed by UTC day, whose start is still the day before in the west.
const DAY = 86_400;
export const stepTime = (unix, stepSeconds) =>
  stepSeconds < DAY ? date(unix) : `${time(unix, { dateStyle: "medium", timeZone: "UTC" })} (UTC)`;

export function shortTime(unix, stepSeconds) {
  if (stepSeconds < 3600) return time(unix, { timeStyle: "short" });
  return time(unix, { month: "short", day: "numeric", timeZone: stepSeconds < DAY ? undefined : "UTC" });
}
