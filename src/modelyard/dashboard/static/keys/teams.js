// Teams, whose keys share a budget and limits.

import { remove } from "../api.js";
import { h } from "../ui/dom.js";
import { plural } from "../ui/format.js";
import { openDialog, toast } from "../ui/overlays.js";
import { mono, twoLines } from "../ui/widgets.js";
import { openTerms, pathOf, rowAction, termsColumns } from "./terms.js";

const MOST_NAMED = 5;

export const openTeam = (refresh, old) =>
  openTerms({ kind: "team", old, saved: ({ name }) => refresh(toast(`Saved ${name}.`)) });

function openDeletion(team, refresh) {
  const dialog = openDialog({ size: "small" });
  dialog.show({
    title: `Delete ${team.name}?`,
    body: h("p", "Only a team with no keys can be deleted. Its usage is kept."),
    action: "Delete",
    isDangerous: true,
    async submit() {
      await remove(pathOf("team", team.name));
      dialog.close();
      refresh();
    },
  });
}

export function teamColumns({ usage }, refresh) {
  const members = ({ keys }) =>
    keys.length > 0 && keys.length <= MOST_NAMED ? keys.join(", ") : plural(keys.length, "key");
  const actions = (team) => [
    rowAction("Edit", team, () => openTeam(refresh, team)),
    rowAction("Delete", team, () => openDeletion(team, refresh)),
  ];
  return termsColumns("Team", (team) => twoLines(mono(team.name), members(team)), usage, actions);
}
