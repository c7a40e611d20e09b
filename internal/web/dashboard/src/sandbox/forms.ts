// The forms that make and edit a sandbox.

import { call, callAll, request, route, send } from "../api.ts";
import { ask } from "../dialog.ts";
import { h } from "../dom.ts";
import { Field, group, Rows, suggestions, words } from "../fields.ts";
import { size } from "../format.ts";
import type { Policy, Resources, Sandbox, Secret, Snapshot, Template, Volume } from "../types.ts";
import { note, sandboxHref } from "../widgets.ts";

const clocks: [keyof Policy, string][] = [
  ["autoPause", "Pause after"], ["hibernateAfter", "Hibernate after"], ["maxRuntime", "Max runtime"], ["autoDelete", "Delete after"],
];

/** A part of a form. What it reads leaves out all that was not changed. */
interface Part<T> {
  element: Node;
  read(): T;
}

function sizeFields(present?: Resources): Part<Partial<Resources> | undefined> {
  const field = (label: string, value?: string): Field => new Field(label, { value, placeholder: "default", required: present !== undefined });
  const cpus = field("CPUs", present && String(present.cpus));
  const memory = field("Memory", present && size(present.memoryBytes));
  const disk = field("Disk", present && size(present.diskBytes));
  return {
    element: group("Size", cpus, memory, disk, note("Sizes such as 512 MiB or 2 GiB.", present && " Its processes outlast a resize. A disk cannot shrink.")),
    read: () => ifAny({ cpus: cpus.count(), memoryBytes: memory.size(), diskBytes: disk.size() }),
  };
}

function clockFields(present?: Policy): Part<Policy | undefined> {
  const fields = clocks.map(([name, label]) =>
    [name, new Field(label, { value: present && (present[name] ?? "never"), placeholder: "default", required: present !== undefined })] as const);
  return {
    element: group("Clocks", ...fields.map(([, field]) => field), note("Times such as 30s, 10m or 7d, or never. All but the max runtime count from the last use.")),
    read: () => ifAny(Object.fromEntries(fields.map(([name, field]) => [name, field.changed()]))),
  };
}

const ifAny = <T extends object>(values: T): T | undefined => (Object.values(values).some((value) => value !== undefined) ? values : undefined);
const ifSome = <T>(items: T[]): T[] | undefined => (items.length > 0 ? items : undefined);
const labelRows = (labels: Record<string, string> = {}): Rows => new Rows("Labels", "Label", [["key"], ["value"]], Object.entries(labels));

/** Asks for a new sandbox, and goes to its page. */
export async function newSandbox(from: { template?: string; snapshot?: string } = {}): Promise<void> {
  const name = new Field("Name", { placeholder: "optional" });
  const kind = new Field("Start from", { options: ["Template", "Snapshot"], value: from.snapshot ? "Snapshot" : "Template" });
  const template = new Field("Template", { value: from.template, placeholder: "default", list: "templates" });
  const snapshot = new Field("Snapshot", { value: from.snapshot, placeholder: "name or id", list: "snapshots" });
  const [resources, policy, labels] = [sizeFields(), clockFields(), labelRows()];
  const noInternet = new Field("Block all that is not allowed", { type: "checkbox" });
  const allow = new Field("Allow", { placeholder: "pypi.org, *.github.com" });
  const deny = new Field("Deny", { placeholder: "203.0.113.0/24" });
  const secrets = new Rows("Secrets", "Secret", [["variable"], ["name", "secrets"], ["hosts"]]);
  const volumes = new Rows("Volumes", "Volume", [["path"], ["name", "volumes"]]);

  const fromSnapshot = (): boolean => kind.text() === "Snapshot";
  const showSource = (): void => {
    template.element.hidden = snapshot.input.required = fromSnapshot();
    snapshot.element.hidden = !fromSnapshot();
  };
  kind.input.onchange = showSource;
  showSource();

  const names = (items: { name?: string; id: string }[]): string[] => items.map((item) => item.name ?? item.id);
  const content = [
    h("div", { class: "fields" }, name.element, kind.element, template.element, snapshot.element),
    resources.element, policy.element, group("Outbound rules", allow, deny, noInternet), secrets.element, labels.element, volumes.element,
    suggestions("templates", call<{ templates: Template[] }>("/templates").then((list) => names(list.templates))),
    suggestions("snapshots", call<{ snapshots: Snapshot[] }>("/snapshots").then((list) => names(list.snapshots))),
    suggestions("secrets", callAll<Secret>("/secrets", "secrets").then(names)),
    suggestions("volumes", call<{ volumes: Volume[] }>("/volumes").then((list) => names(list.volumes))),
  ];
  const here = location.hash;
  const created = await ask("New sandbox", "Create", content, async () => {
    const json = {
      name: name.changed(),
      ...(fromSnapshot() ? { snapshot: snapshot.text() } : { template: template.text() || undefined }),
      resources: resources.read(),
      policy: policy.read(),
      labels: ifAny(Object.fromEntries(labels.pairs())),
      egress: ifAny({ noInternet: noInternet.checked() || undefined, allow: ifSome(words(allow.text())), deny: ifSome(words(deny.text())) }),
      secrets: ifSome(secrets.read().map(([variable, secret, hosts = ""]) => ({ variable, secret, hosts: words(hosts) }))),
      volumes: ifSome(volumes.read().map(([path, volume]) => ({ path, volume }))),
    };
    const [status, sandbox] = await request<[number, Sandbox]>("/sandboxes", { method: "POST", json }, async (response) => [response.status, await response.json()]);
    // The API answers a name that is taken with the sandbox that has it.
    if (status !== 201) throw new Error(`a sandbox named “${json.name}” already exists: choose another name`);
    return sandbox;
  });
  if (created && location.hash === here) location.hash = sandboxHref(created.id);
}

/** Resolves to a message if anything was saved. */
export function editSandbox(sb: Sandbox): Promise<string | undefined> {
  const name = new Field("Name", { value: sb.name });
  const [resources, policy, labels] = [sizeFields(sb.resources), clockFields(sb.policy), labelRows(sb.labels)];
  const before = labels.pairs();
  return ask(`Edit ${sb.name ?? sb.id}`, "Save", [name.element, resources.element, policy.element, labels.element], async () => {
    const after = labels.pairs();
    const changed = [...new Set([...before.keys(), ...after.keys()])].filter((key) => before.get(key) !== after.get(key));
    const change = ifAny({
      name: name.changed(), resources: resources.read(), policy: policy.read(),
      labels: ifAny(Object.fromEntries(changed.map((key) => [key, after.get(key) ?? null]))),
    });
    if (!change) return undefined;
    await send("PATCH", route`/sandboxes/${sb.id}`, change);
    return "Saved.";
  });
}

export function takeSnapshot(sb: Sandbox): Promise<string | undefined> {
  const name = new Field("Name", { placeholder: "optional" });
  const filesOnly = new Field("Files only, without memory and processes", { type: "checkbox" });
  return ask(`Snapshot of ${sb.name ?? sb.id}`, "Take snapshot", [name.element, note("An older snapshot that has the name keeps only its id."), filesOnly.element], async () => {
    const snapshot = await call<Snapshot>(route`/sandboxes/${sb.id}/snapshots`, { method: "POST", json: { name: name.changed(), filesOnly: filesOnly.checked() } });
    return `Took snapshot ${snapshot.name ?? snapshot.id}.`;
  });
}
