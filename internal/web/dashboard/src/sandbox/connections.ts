// The record of a sandbox's outbound connections.

import { call, route } from "../api.ts";
import { h, show } from "../dom.ts";
import { size } from "../format.ts";
import type { Connection } from "../types.ts";
import { card, clipped, empty, note, table, tableRow, when, wrapped } from "../widgets.ts";
import type { Tab } from "./tab.ts";

const limit = 200;

function row(line: Connection): Node {
  return tableRow(String(line.seq), when(line.time),
    wrapped(line.name ?? line.address ?? "Too many to list", line.name && line.address && h("div", { class: "muted small" }, line.address)),
    [line.protocol, line.port].filter(Boolean).join(" "),
    h("span", { class: `badge ${line.allowed ? "running" : "expired"}` }, line.allowed ? "allowed" : "refused"),
    line.count.toLocaleString(), size(line.sentBytes), size(line.receivedBytes), clipped(line.secrets?.join(", ")));
}

export function connectionsTab(id: string): Tab {
  const element = h("div", {});
  return {
    element,
    async load(_, signal) {
      const { connections } = await call<{ connections: Connection[] }>(route`/sandboxes/${id}/connections`, { signal, query: { limit } });
      return () => show(element, card("Outbound connections", connections.length === limit && note(`The last ${limit}`), connections.length === 0
        ? empty("No connections", "Each attempt to reach the outside is listed here, whether it was allowed or not.")
        : table("Connections, newest first", ["When", "To", "Port", "Outcome", "Attempts", "Sent", "Received", "Secrets"], connections.toReversed().map(row))));
    },
  };
}
