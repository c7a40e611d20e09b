// Links to a sandbox's ports. A link needs nothing of the guest, but only the guest knows which ports listen.

import { call, route } from "../api.ts";
import { h, show } from "../dom.ts";
import { messageOf } from "../format.ts";
import { alertBox, type Page } from "../page.ts";
import type { Port } from "../types.ts";
import { card, empty, note, table, tableRow, wrapped } from "../widgets.ts";
import { OnRequest, type Tab } from "./tab.ts";

const maxLinks = 30;
/** The ports of Torpor's own agent and code interpreter, which a browser cannot open. */
const ownPorts = [49983, 49999];

/** Reads the listening ports from the kernel's tables. */
async function listening(id: string): Promise<number[]> {
  const json = { args: ["cat", "/proc/net/tcp", "/proc/net/tcp6"], timeout: "30s" };
  const { stdout, stderr } = await call<{ stdout: string; stderr: string }>(route`/sandboxes/${id}/exec`, { method: "POST", json });
  if (!stdout) throw new Error(`the sandbox could not list its ports: ${stderr.slice(0, 200)}`);
  const ports = [...stdout.matchAll(/^ *\d+: \w+:([0-9A-F]{4}) \S+ 0A /gm)].map(([, hex = ""]) => parseInt(hex, 16));
  return [...new Set(ports)].filter((port) => port > 0 && !ownPorts.includes(port)).sort((a, b) => a - b);
}

export function portsTab(page: Page, id: string): Tab {
  async function links(label: string, numbers: number[]): Promise<Node> {
    const rows: Node[] = [];
    for (const number of numbers) {
      const port = await call<Port>(route`/sandboxes/${id}/ports/${number}`, { signal: page.signal });
      const link = port.private ? port.url : h("a", { href: port.url, target: "_blank", rel: "noopener noreferrer" }, port.url);
      const access = port.private ? "Requests with the traffic token" : port.secret ? "Whoever has this link" : "Whoever knows the sandbox's id";
      rows.push(tableRow(String(number), String(number), wrapped(link), access));
    }
    return table(label, ["Port", "Link", "Opens to"], rows);
  }

  const found = new OnRequest("ports", async () => {
    const ports = await listening(id);
    if (ports.length === 0) return empty("Nothing listens", "Start a server in the sandbox, and refresh.", "python3 -m http.server 8000");
    return [await links("Listening ports", ports.slice(0, maxLinks)), ports.length > maxLinks && note(`The lowest ${maxLinks} of ${ports.length.toLocaleString()}.`)];
  });

  const number = h("input", { type: "number", min: 1, max: 65535, required: true, placeholder: "8000", "aria-label": "Port" });
  const form = h("form", { class: "row" }, number, h("button", {}, "Get link"));
  const [chosen, failure] = [h("div", {}), alertBox()];
  form.onsubmit = (event) => {
    event.preventDefault();
    show(failure);
    links("Chosen port", [number.valueAsNumber]).then((rows) => show(chosen, rows), (error: unknown) => show(failure, messageOf(error)));
  };
  return found.tab(h("div", { class: "stack" },
    card("Listening ports", found.control, found.element),
    card("Any port", form, failure, chosen, note("Getting a link wakes nothing. Opening it wakes the sandbox."))));
}
