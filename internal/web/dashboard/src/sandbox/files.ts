// A sandbox's files, with upload and download.

import { Actions } from "../actions.ts";
import { call, ifMissing, request, route, timeouts } from "../api.ts";
import { confirm } from "../dialog.ts";
import { download, h } from "../dom.ts";
import { count, messageOf, size } from "../format.ts";
import type { Page } from "../page.ts";
import type { GuestFile } from "../types.ts";
import { actionsHead, button, card, clipped, empty, rowActions, table, tableRow, when, wrapped } from "../widgets.ts";
import { maxRows, OnRequest, overflow, type Tab } from "./tab.ts";

const join = (folder: string, name: string): string => `${folder.replace(/\/$/, "")}/${name}`;

export function filesTab(page: Page, id: string): Tab {
  const files = route`/sandboxes/${id}/files`;
  const asking = (path: string) => ({ query: { path }, signal: page.signal, timeout: timeouts.work });
  const actions = new Actions(page, () => undefined);
  const pathInput = h("input", { "aria-label": "Folder", placeholder: "The home folder", spellcheck: "false" });
  const picker = h("input", { type: "file", multiple: true, hidden: true, "aria-label": "Files to upload" });
  /** The folder that is listed. A relative path starts at the user's home. */
  let folder = ".";

  function open(path: string): void {
    folder = pathInput.value = path;
    void list.load();
  }

  async function save(file: GuestFile): Promise<void> {
    const [path, name] = file.type === "folder" ? [`${files}/tar`, `${file.name}.tar`] : [files, file.name];
    download(name, await request(path, { ...asking(join(folder, file.name)), timeout: timeouts.transfer }, (response) => response.blob()));
  }

  async function upload(chosen: File[], target: string): Promise<string> {
    let sent = 0;
    try {
      for (const file of chosen) {
        const query = { path: join(target, file.name) };
        const taken = await call(`${files}/info`, { query, timeout: timeouts.work }).catch(ifMissing);
        if (taken && !(await confirm(`Replace ${file.name}?`, `${query.path} already exists.`, "Replace"))) continue;
        await call(files, { method: "PUT", query, body: file, timeout: timeouts.transfer });
        sent++;
      }
    } catch (error) {
      throw new Error(`${messageOf(error)} ${sent} of ${count(chosen.length, "file")} arrived`, { cause: error });
    } finally {
      if (sent > 0) void list.load();
    }
    return `Uploaded ${count(sent, "file")}.`;
  }

  function row(file: GuestFile): Node {
    const enter = (): void => {
      pathInput.focus();
      open(join(folder, file.name));
    };
    return tableRow(file.name,
      wrapped(file.type === "folder" ? button(`${file.name}/`, enter, { style: "link" }) : file.name, file.linkTarget && h("span", { class: "muted" }, ` → ${file.linkTarget}`)),
      file.type === "file" && size(file.size), h("code", {}, file.mode), clipped(file.owner), file.modifiedAt && when(file.modifiedAt),
      rowActions(actions.buttons(file.type !== "other" && { name: "Download", style: "quiet", run: () => save(file) })));
  }

  const list = new OnRequest("files", async () => {
    const asked = folder;
    const [info, listing] = await Promise.all([call<GuestFile>(`${files}/info`, asking(asked)), call<{ files: GuestFile[] }>(`${files}/list`, asking(asked))]);
    if (folder === asked) folder = pathInput.value = info.path;
    if (listing.files.length === 0) return empty("This folder is empty", "Upload puts files here.");
    const entries = listing.files.toSorted((a, b) => Number(b.type === "folder") - Number(a.type === "folder"));
    return [table("Files", ["Name", "Size", "Mode", "Owner", "Modified", actionsHead()], entries.slice(0, maxRows).map(row)), overflow(entries.length, "Use the terminal for the rest.")];
  });

  const form = h("form", { class: "row toolbar" }, pathInput, h("button", {}, "Open"),
    button("Up", () => open(join(folder, ".."))), button("Upload", () => picker.click()), picker);
  form.onsubmit = (event) => {
    event.preventDefault();
    open(pathInput.value || ".");
  };
  picker.onchange = () => {
    const chosen = [...(picker.files ?? [])];
    picker.value = "";
    void actions.perform({ name: "Upload", run: () => upload(chosen, folder) });
  };
  return list.tab(h("div", {}, actions.element, card("Files", list.control, form, list.element)));
}
