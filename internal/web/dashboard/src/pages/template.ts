// One template's builds, and the log of one of them.

import { Actions } from "../actions.ts";
import { hrefWith, onParams, param } from "../address.ts";
import { call, ifMissing, linesWithin, request, route, send } from "../api.ts";
import { h, show } from "../dom.ts";
import { duration, size } from "../format.ts";
import { keepCurrent, type Page } from "../page.ts";
import type { Build, LogLine, Template } from "../types.ts";
import { actionsHead, card, clipped, empty, loading, note, rowActions, table, tableRow, when, wrapped } from "../widgets.ts";
import { buildBadge, templateActions } from "./templates.ts";

const maxLines = 5000;
/** How long one refresh reads the log of a build that goes on. */
const readMs = 700;

const goesOn = (build: Build): boolean => build.status === "waiting" || build.status === "building";

export function templatePage(page: Page, ref: string): void {
  const actions = new Actions(page, () => refresh());
  const view = h("div", { class: "stack" }, loading());
  const [log, logNote] = [h("pre", { class: "log", tabindex: 0, role: "group", "aria-label": "Lines of the log" }), h("div", {})];
  const logCard = card("Build log", logNote, log);
  logCard.hidden = true;
  page.main.append(actions.element, view, logCard);
  /** The build whose log is drawn, and how many of its lines have been read. */
  let shown = { build: "", lines: 0 };

  async function load(signal: AbortSignal): Promise<[Template?, Build?, LogLine[]?]> {
    const template = await call<Template>(route`/templates/${ref}`, { signal }).catch(ifMissing);
    const build = template?.builds.find(({ id }) => id === param("build")) ?? template?.builds[0];
    if (!template || !build) return [template];
    const query = { offset: build.id === shown.build ? shown.lines : 0 };
    const read = (response: Response): Promise<LogLine[]> => linesWithin(response, readMs);
    return [template, build, await request(route`/templates/${template.id}/builds/${build.id}/log`, { signal, query }, read).catch(ifMissing)];
  }

  function row(template: Template, build: Build, chosen: boolean): Node {
    const tags = Object.keys(template.tags).filter((tag) => template.tags[tag] === build.id);
    const cancel = (): Promise<void> => send("POST", route`/templates/${template.id}/builds/${build.id}/cancel`);
    return tableRow(build.id, h("a", { href: hrefWith({ build: build.id }), "aria-current": chosen && "true" }, h("code", {}, build.id)),
      buildBadge(build), clipped(tags.join(", ")), when(build.createdAt),
      build.finishedAt && duration((Date.parse(build.finishedAt) - Date.parse(build.createdAt)) / 1000), build.sizeBytes ? size(build.sizeBytes) : "",
      wrapped(build.error ? h("span", { class: "failed" }, build.error) : goesOn(build) && build.step),
      rowActions(actions.buttons(goesOn(build) && !template.builtIn && { name: "Cancel build", style: "quiet", run: cancel })));
  }

  function append(build: Build, lines: LogLine[]): void {
    if (build.id !== shown.build) log.replaceChildren();
    shown = { build: build.id, lines: (build.id === shown.build ? shown.lines : 0) + lines.length };
    const atEnd = log.scrollTop + log.clientHeight >= log.scrollHeight - 4;
    log.append(...lines.slice(-maxLines).map((line) => h("div", { class: line.level === "error" && "failed" }, line.message)));
    for (let extra = log.childElementCount - maxLines; extra > 0; extra--) log.firstChild?.remove();
    if (atEnd) log.scrollTop = log.scrollHeight;
    show(logNote, note(h("code", {}, build.id), shown.lines > maxLines && ` · the last ${maxLines.toLocaleString()} lines`, shown.lines === 0 && " · no lines"));
  }

  const refresh = keepCurrent(page, 2, load, ([template, chosen, lines = []]) => {
    document.title = `${template?.name ?? "Not found"} · Torpor`;
    logCard.hidden = !chosen;
    if (!template) return show(view, h("h1", {}, "Not found"), empty(`Your team has no template “${ref}”`, "It may have been deleted."));
    show(view, h("div", { class: "row spread" }, h("h1", {}, template.name), h("div", { class: "row" }, actions.buttons(...templateActions(template)))),
      card("Builds", undefined, chosen
        ? table("Builds, newest first", ["Build", "Status", "Tags", "Started", "Took", "Size", "Detail", actionsHead()], template.builds.map((build) => row(template, build, build === chosen)))
        : empty("No builds", "A built-in template is built when it is first used.")));
    if (chosen) append(chosen, lines);
  });
  onParams(page.signal, () => void refresh());
}
