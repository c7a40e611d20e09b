// The list of templates, and the form that builds one.

import { type Action, Actions } from "../actions.ts";
import { onParams } from "../address.ts";
import { call, route, send } from "../api.ts";
import { ask } from "../dialog.ts";
import { type Child, h } from "../dom.ts";
import { Field } from "../fields.ts";
import { size } from "../format.ts";
import { heading, liveView, type Page } from "../page.ts";
import { cursor, pager, pageSize } from "../pager.ts";
import { newSandbox } from "../sandbox/forms.ts";
import type { Build, Template } from "../types.ts";
import { actionsHead, card, clipped, note, rowActions, table, tableRow, when } from "../widgets.ts";

const buildStyles = { waiting: "paused", building: "paused", ready: "running", failed: "expired" };

export const buildBadge = ({ status }: Build): Node => h("span", { class: `badge ${buildStyles[status]}` }, status);

export function templateActions(template: Template, style?: string): (Action | false)[] {
  return [
    { name: "New sandbox", style: style ?? "primary", off: !template.ready && !template.builtIn, run: () => newSandbox({ template: template.name }) },
    !template.builtIn && {
      name: "Delete", style: style ?? "danger", ask: [`Delete template ${template.name}?`, "This cannot be undone. Its sandboxes and snapshots are not affected."],
      run: () => send("DELETE", route`/templates/${template.id}`),
    },
  ];
}

async function build(): Promise<void> {
  const name = new Field("Name", { required: true, placeholder: "NAME or NAME:TAG" });
  const dockerfile = new Field("Dockerfile", { required: true, rows: 8, placeholder: "FROM base\nRUN pip install pandas" });
  const content = [name.element, dockerfile.element, note("FROM takes a template or an image. To COPY files, use ", h("code", {}, "torpor template build"), ".")];
  const started = await ask("Build a template", "Build", content, () =>
    call<{ templateID: string }>(route`/templates/${name.text()}/builds`, { method: "POST", json: { dockerfile: dockerfile.text() } }));
  if (started) location.hash = route`#/templates/${started.templateID}`;
}

export function templatesPage(page: Page): void {
  const actions = new Actions(page, () => refresh());
  heading(page, "Templates", "What sandboxes start from", actions.buttons({ name: "Build a template", style: "primary", run: build }));
  page.main.append(actions.element);

  function row(template: Template): Node {
    const [last] = template.builds;
    const bytes = template.builds.find((each) => each.id === template.tags.default)?.sizeBytes;
    const state: Child = last ? buildBadge(last) : h("span", { class: "muted" }, template.builtIn && !template.ready ? "At first use" : "None");
    return tableRow(template.id, clipped(template.name, route`#/templates/${template.id}`), template.builtIn ? "Built in" : "Built here", state,
      clipped(Object.keys(template.tags).join(", ")), bytes ? size(bytes) : "", last && when(last.finishedAt ?? last.createdAt),
      rowActions(actions.buttons(...templateActions(template, "quiet"))));
  }

  const refresh = liveView(page,
    (signal) => call<{ templates: Template[]; nextCursor?: string }>("/templates", { signal, query: { limit: pageSize, cursor: cursor() } }),
    ({ templates, nextCursor }) => card("By name", pager(nextCursor),
      table("Templates", ["Template", "Kind", "Last build", "Tags", "Size", "Built", actionsHead()], templates.map(row))));
  onParams(page.signal, () => void refresh());
}
