// The team's volumes.

import { Actions } from "../actions.ts";
import { call, route, send } from "../api.ts";
import { ask } from "../dialog.ts";
import { h } from "../dom.ts";
import { Field } from "../fields.ts";
import { size } from "../format.ts";
import { heading, liveView, type Page } from "../page.ts";
import type { Volume } from "../types.ts";
import { actionsHead, card, clipped, empty, rowActions, sandboxHref, table, tableRow, when, wrapped } from "../widgets.ts";

const sandboxesShown = 3;

function create(operator: boolean): Promise<void> {
  const name = new Field("Name", { required: true });
  const limit = new Field("Size", { placeholder: "10 GiB" });
  const s3 = new Field("Bucket, for a volume in S3", { placeholder: "s3://BUCKET/PREFIX" });
  return ask("New volume", "Create", [name.element, limit.element, operator && s3.element],
    () => send("POST", "/volumes", { name: name.text(), sizeBytes: limit.size(), s3: s3.changed() }));
}

export function volumesPage(page: Page): void {
  const actions = new Actions(page, () => refresh());
  heading(page, "Volumes", "Folders that sandboxes share, and that outlast them",
    actions.buttons({ name: "New volume", style: "primary", run: () => create(page.caller.operator) }));
  page.main.append(actions.element);

  const row = ({ sandboxes, ...volume }: Volume): Node => tableRow(volume.id,
    clipped(volume.name), clipped(volume.s3 ?? "Local"), size(volume.storedBytes), size(volume.sizeBytes),
    wrapped(sandboxes.slice(0, sandboxesShown).map((id) => h("div", {}, h("a", { href: sandboxHref(id) }, h("code", {}, id)))),
      sandboxes.length > sandboxesShown && `+${sandboxes.length - sandboxesShown} more`),
    when(volume.createdAt),
    rowActions(actions.buttons({
      name: "Delete", style: "quiet", ask: [`Delete volume ${volume.name}?`, volume.s3 ? "The objects in its bucket stay." : "Its files are removed for good."],
      run: () => send("DELETE", route`/volumes/${volume.id}`),
    })));

  const refresh = liveView(page, (signal) => call<{ volumes: Volume[] }>("/volumes", { signal }), ({ volumes }) => card("By name", undefined, volumes.length === 0
    ? empty("No volumes", "Make one, and mount it when you make a sandbox.")
    : table("Volumes", ["Volume", "Kept in", "Stored", "Limit", "Mounted by", "Created", actionsHead()], volumes.map(row))));
}
