// The team's snapshots, which outlast their sandboxes.

import { Actions } from "../actions.ts";
import { onParams } from "../address.ts";
import { call } from "../api.ts";
import { h } from "../dom.ts";
import { heading, liveView, type Page } from "../page.ts";
import { cursor, pager, pageSize } from "../pager.ts";
import { snapshotActions } from "../sandbox/changes.ts";
import type { Snapshot } from "../types.ts";
import { actionsHead, card, clipped, empty, rowActions, sandboxHref, sizeOf, table, tableRow, when } from "../widgets.ts";

export function snapshotsPage(page: Page): void {
  const actions = new Actions(page, () => refresh());
  heading(page, "Snapshots", "Saved files and memory, to start new sandboxes from");
  page.main.append(actions.element);

  const row = (snapshot: Snapshot): Node => tableRow(snapshot.id,
    [snapshot.name && clipped(snapshot.name), h("code", { class: snapshot.name && "muted" }, snapshot.id)],
    h("a", { href: sandboxHref(snapshot.sandboxId) }, h("code", {}, snapshot.sandboxId)),
    snapshot.reason, snapshot.hasMemory ? "Files and memory" : "Files", sizeOf(snapshot.resources), when(snapshot.createdAt),
    rowActions(actions.buttons(...snapshotActions(snapshot))));

  const refresh = liveView(page,
    (signal) => call<{ snapshots: Snapshot[]; nextCursor?: string }>("/snapshots", { signal, query: { limit: pageSize, cursor: cursor() } }),
    ({ snapshots, nextCursor }) => card("Newest first", pager(nextCursor), snapshots.length === 0
      ? empty("No snapshots", "Take one on a sandbox's page.")
      : table("Snapshots", ["Snapshot", "Of", "Reason", "Holds", "Size", "Taken", actionsHead()], snapshots.map(row))));
  onParams(page.signal, () => void refresh());
}
