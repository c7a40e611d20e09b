// The files that differ from the template's or a snapshot's. The server reads them from the disk, so nothing wakes.

import { call, route, timeouts } from "../api.ts";
import { h } from "../dom.ts";
import { suggestions } from "../fields.ts";
import { size } from "../format.ts";
import type { Page } from "../page.ts";
import type { Diff, Snapshot } from "../types.ts";
import { card, empty, note, table, tableRow, wrapped } from "../widgets.ts";
import { maxRows, OnRequest, overflow, type Tab } from "./tab.ts";

const styles: Record<string, string> = { added: "running", changed: "paused", removed: "expired" };

export function diffTab(page: Page, id: string): Tab {
  const snapshot = h("input", { list: "own-snapshots", placeholder: "Since the template, or a snapshot", "aria-label": "Snapshot to compare with" });
  const path = h("input", { placeholder: "Everywhere, or a path such as /etc", "aria-label": "Path", spellcheck: "false" });
  const names = call<{ snapshots: Snapshot[] }>("/snapshots", { query: { sandbox: id } }).then((list) => list.snapshots.map((each) => each.name ?? each.id));

  const list = new OnRequest("changes", async () => {
    const query = { snapshot: snapshot.value.trim(), path: path.value };
    const { changes, incomplete } = await call<Diff>(route`/sandboxes/${id}/diff`, { query, signal: page.signal, timeout: timeouts.work });
    if (changes.length === 0) return empty("No file differs", "Volumes and /scratch are left out.");
    return [
      table("Changes", ["Change", "Path", "Size"], changes.slice(0, maxRows).map((file, i) => tableRow(String(i),
        h("span", { class: `badge ${styles[file.change] ?? "deleted"}` }, file.change),
        wrapped(h("code", {}, file.path, file.type === "folder" && "/")), file.type === "file" && size(file.size)))),
      overflow(changes.length, "Give a path to narrow them."),
      incomplete && note("There are too many changes to find them all. Give a path to narrow them."),
    ];
  });
  const form = h("form", { class: "row toolbar" }, snapshot, path, h("button", {}, "Compare"), suggestions("own-snapshots", names));
  form.onsubmit = (event) => {
    event.preventDefault();
    void list.load();
  };
  void list.load();
  return { element: h("div", {}, card("Changed files", list.control, form, list.element)), load: () => Promise.resolve(() => undefined) };
}
