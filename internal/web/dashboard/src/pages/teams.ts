// Quotas and API keys: the team's own, or every team's for an operator.

import { Actions } from "../actions.ts";
import { call, route, send } from "../api.ts";
import { ask, tell } from "../dialog.ts";
import { type Child, h } from "../dom.ts";
import { Field, group } from "../fields.ts";
import { size } from "../format.ts";
import { heading, liveView, type Page } from "../page.ts";
import type { Caller, Key, Quota, Team } from "../types.ts";
import { actionsHead, card, clipped, empty, note, rowActions, table, tableRow, when } from "../widgets.ts";

const quotas: [keyof Quota, string][] = [
  ["awake", "Awake sandboxes"], ["cpus", "CPUs"], ["memoryBytes", "Memory"], ["storageBytes", "Storage"], ["requestRate", "Requests a second"],
];
const inBytes = (name: keyof Quota): boolean => name.endsWith("Bytes");
const amount = (name: keyof Quota, value: number): string => (inBytes(name) ? size(value) : String(value));

function editQuota(team: Team): Promise<void> {
  const fields = quotas.map(([name, label]) => [name, new Field(label, { value: team.quota[name] ? amount(name, team.quota[name]) : "", placeholder: "no limit" })] as const);
  const content = group("Limits", ...fields.map(([, field]) => field), note("An empty field means no limit. What already runs is left alone."));
  return ask(`Quota of ${team.name}`, "Save", content, () =>
    send("PATCH", route`/teams/${team.name}/quota`, Object.fromEntries(fields.map(([name, field]) => [name, inBytes(name) ? field.size(0) : field.count(0)]))));
}

async function createKey(caller: Caller): Promise<void> {
  const name = new Field("Name", { placeholder: "who or what will use it" });
  const role = new Field("Role", { options: ["member", "read-only", "admin"] });
  const team = new Field("Team", { value: caller.team, required: true });
  const content = [name.element, role.element, caller.operator && [team.element, note("A team exists from its first key on.")]];
  const key = await ask("New key", "Create", content, () => call<Key>("/keys", { method: "POST", json: { name: name.changed(), role: role.text(), team: team.changed() } }));
  if (!key) return;
  const secret = h("input", { readonly: true, value: key.secret, "aria-label": "The new key", class: "mono" });
  secret.onfocus = () => secret.select();
  await tell("Copy the key now", secret, note("It is never shown again."));
}

function useOf({ quota, use }: Team, name: keyof Quota): Child {
  const [used, limit] = [use[name], quota[name]];
  if (used === undefined) return limit ? String(limit) : h("span", { class: "muted" }, "no limit");
  return [h("span", { class: limit > 0 && used >= limit && "failed" }, amount(name, used)), limit > 0 && h("span", { class: "muted" }, ` of ${amount(name, limit)}`)];
}

export function teamsPage(page: Page): void {
  const { caller } = page;
  const admin = caller.role === "admin";
  const actions = new Actions(page, () => refresh());
  heading(page, "Keys and quotas", caller.operator ? "Every team" : `Team ${caller.team}`,
    actions.buttons(admin && { name: "New key", style: "primary", run: () => createKey(caller) }));
  page.main.append(actions.element);

  const teamRow = (team: Team): Node => tableRow(team.name, clipped(team.name), ...quotas.map(([name]) => useOf(team, name)),
    rowActions(actions.buttons(caller.operator && { name: "Edit quota", style: "quiet", run: () => editQuota(team) })));

  const keyRow = (key: Key): Node => tableRow(key.id,
    [key.name && clipped(key.name), h("code", { class: key.name && "muted" }, key.id), key.id === caller.keyId && h("span", { class: "muted small" }, " in use here")],
    clipped(key.team), key.role, h("code", {}, `…${key.hint}`), when(key.createdAt),
    rowActions(key.revokedAt ? h("span", { class: "muted" }, "Revoked ", when(key.revokedAt)) : actions.buttons({
      name: "Revoke", style: "quiet",
      ask: [`Revoke key ${key.name ?? key.id}?`, `Its tokens and secret links end with it.${key.id === caller.keyId ? " You are signed in with it, and will be signed out." : ""}`],
      run: () => send("DELETE", route`/keys/${key.id}`),
    })));

  const refresh = liveView(page,
    (signal) => Promise.all([call<{ teams: Team[] }>("/teams", { signal }), admin ? call<{ keys: Key[] }>("/keys", { signal }) : undefined]),
    ([{ teams }, list]) => [
      card("Quotas", undefined, table("Use against each quota", ["Team", ...quotas.map(([, label]) => label), actionsHead()], teams.map(teamRow))),
      card("Keys", undefined, list
        ? table("Keys, oldest first", ["Key", "Team", "Role", "Secret", "Created", actionsHead()], list.keys.map(keyRow))
        : empty("Only an admin sees the keys", "Sign in with an admin's key to make or revoke one.")),
    ]);
}
