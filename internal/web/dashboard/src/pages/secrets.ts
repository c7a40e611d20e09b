// The team's secrets. No route gives a value back.

import { Actions } from "../actions.ts";
import { callAll, route, send } from "../api.ts";
import { ask } from "../dialog.ts";
import { h } from "../dom.ts";
import { Field } from "../fields.ts";
import { heading, liveView, type Page } from "../page.ts";
import type { Secret } from "../types.ts";
import { actionsHead, card, empty, note, rowActions, table, tableRow, when, wrapped } from "../widgets.ts";

const loadSecrets = (signal?: AbortSignal): Promise<Secret[]> => callAll("/secrets", "secrets", signal);

function setValue(existing?: Secret): Promise<string | undefined> {
  const name = new Field("Name", { required: true, value: existing?.name });
  const value = new Field("Value", { required: true, type: "password" });
  const content = [!existing && name.element, value.element, note("The value is never shown again. Sandboxes get only a placeholder for it.")];
  return ask(existing ? `New value for ${existing.name}` : "New secret", "Save", content, async () => {
    // The same route makes and replaces, and a value that is replaced by mistake cannot be had back.
    if (!existing && (await loadSecrets()).some((secret) => secret.name.toLowerCase() === name.text().toLowerCase())) {
      throw new Error(`a secret named “${name.text()}” already exists: press Replace beside it`);
    }
    await send("PUT", route`/secrets/${name.text()}`, { value: value.text() });
    return `Saved ${name.text()}.`;
  });
}

export function secretsPage(page: Page): void {
  const actions = new Actions(page, () => refresh());
  heading(page, "Secrets", "Tokens that are added to requests outside the sandbox", actions.buttons({ name: "New secret", style: "primary", run: setValue }));
  page.main.append(actions.element);

  const row = (secret: Secret): Node => tableRow(secret.id,
    wrapped(secret.name, secret.locked && h("div", { class: "failed small" }, "The server lacks the key that its value was encrypted with.")),
    String(secret.version), when(secret.updatedAt),
    rowActions(actions.buttons({ name: "Replace", style: "quiet", run: () => setValue(secret) }, {
      name: "Delete", style: "quiet", ask: [`Delete secret ${secret.name}?`, "Requests that hold its placeholder will fail."],
      run: () => send("DELETE", route`/secrets/${secret.id}`),
    })));

  const refresh = liveView(page, loadSecrets, (secrets) => card("Oldest first", undefined, secrets.length === 0
    ? empty("No secrets", "Make one, and grant it when you make a sandbox.")
    : table("Secrets", ["Secret", "Version", "Changed", actionsHead()], secrets.map(row))));
}
