import { get } from "../api.js";
import { engineOffers, progressCard } from "../local/jobs.js";
import { charts } from "../overview/charts.js";
import { engines, swaps } from "../overview/engines.js";
import { failures } from "../overview/failures.js";
import { noModels, noRequests } from "../overview/welcome.js";
import { h } from "../ui/dom.js";
import { plural } from "../ui/format.js";
import { card, linkButton, notice, segments, table } from "../ui/widgets.js";
import { REQUEST_COLUMNS } from "./requests.js";

const RANGES = { "1 hour": ["minute", 60], "2 days": ["hour", 48], "30 days": ["day", 30] };
let range = "1 hour";

export const overviewPage = ({ redraw, refresh }) => {
  const drawCharts = charts(redraw);
  return {
    seconds: 2,
    async load() {
      const [step, points] = RANGES[range];
      const asked = [
        get("summary"),
        get("runtimes"),
        get("usage/series", { step, points }),
        get("requests", { limit: 6 }),
        get("pulls"),
        get("backends", { failing: true }),
        get("nodes"),
        get("engines/missing"),
      ];
      const [config, status, series, requests, pulls, failing, nodes, missing] = await Promise.all(asked);
      const isEmpty = !config.provider_models && !config.local_models && config.role === "standalone";
      return {
        config,
        status,
        series,
        isEmpty,
        failing,
        nodes,
        missing,
        requests: requests.data,
        pulls: pulls.data,
      };
    },
    actions: ({ isEmpty }) =>
      !isEmpty &&
      segments(
        "Range",
        Object.keys(RANGES).map((it) => [it, it]),
        range,
        (it) => refresh((range = it)),
      ),
    render({ config, status, series, requests, pulls, isEmpty, failing, nodes, missing }) {
      const link = (href, number, noun) => number > 0 && h("a", { href }, plural(number, noun));
      const concerns = [
        link("#/local", status.problems.length, "local model problem"),
        link("#/config", config.warnings, "config warning"),
      ];
      const attention = h(
        "div.stack",
        failures(failing.data, nodes.data, status.failures),
        engineOffers(missing.data, pulls, refresh),
        concerns.some(Boolean) && notice("warn", h("div.row", "Worth a look:", concerns)),
      );
      if (isEmpty) return [attention, noModels(progressCard(pulls, status.transfers, refresh))];
      return [
        attention,
        h("div.stack", progressCard(pulls, status.transfers, refresh), !requests.length && noRequests()),
        drawCharts(series),
        config.local_models > 0 &&
          h("div.halves", engines(status), swaps(status, series.step_seconds * series.data.length)),
        requests.length > 0 &&
          card(
            "Latest requests",
            table(REQUEST_COLUMNS, requests),
            linkButton("See all", "#/requests", "quiet"),
          ),
      ];
    },
  };
};
