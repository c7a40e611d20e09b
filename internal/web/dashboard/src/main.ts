// The frame around every page, and the choice of page.

import { currentPath } from "./address.ts";
import { ApiError, call, key, keyRefused } from "./api.ts";
import { sleep } from "./clock.ts";
import { h, show } from "./dom.ts";
import { messageOf } from "./format.ts";
import { alertBox, type Page } from "./page.ts";
import { listPage } from "./pages/list.ts";
import { secretsPage } from "./pages/secrets.ts";
import { signInPage } from "./pages/signin.ts";
import { snapshotsPage } from "./pages/snapshots.ts";
import { teamsPage } from "./pages/teams.ts";
import { templatePage } from "./pages/template.ts";
import { templatesPage } from "./pages/templates.ts";
import { usagePage } from "./pages/usage.ts";
import { volumesPage } from "./pages/volumes.ts";
import { workersPage } from "./pages/workers.ts";
import { sandboxPage } from "./sandbox/page.ts";
import type { Caller } from "./types.ts";
import { button, empty } from "./widgets.ts";

interface Section {
  path: string;
  name: string;
  list: (page: Page) => void;
  /** The page of one item, at PATH/REF. */
  item?: (page: Page, ref: string) => void;
  operatorOnly?: boolean;
}

const sections: Section[] = [
  { path: "sandboxes", name: "Sandboxes", list: listPage, item: sandboxPage },
  { path: "snapshots", name: "Snapshots", list: snapshotsPage },
  { path: "templates", name: "Templates", list: templatesPage, item: templatePage },
  { path: "volumes", name: "Volumes", list: volumesPage },
  { path: "secrets", name: "Secrets", list: secretsPage },
  { path: "keys", name: "Keys", list: teamsPage },
  { path: "workers", name: "Workers", list: workersPage, operatorOnly: true },
  { path: "usage", name: "Usage", list: usagePage },
];

const revoked = "That key no longer works. It may have been revoked.";
const themeItem = "torpor.theme";
const themes = ["auto", "light", "dark"];

let caller: Caller | undefined;
let visit = new AbortController();
let visitedPath = "";

function signIn(problem = ""): void {
  visit.abort();
  caller = undefined;
  document.title = "Sign in · Torpor";
  signInPage(problem, (signedIn) => {
    caller = signedIn;
    route();
  });
}

function signOut(problem = ""): void {
  key.forget();
  signIn(problem);
}

function themeButton(): Node {
  const root = document.documentElement.dataset;
  const control = button(`Theme: ${root.theme}`, () => {
    const next = themes[(themes.indexOf(root.theme ?? "") + 1) % themes.length] ?? "auto";
    localStorage.setItem(themeItem, next);
    root.theme = next;
    control.textContent = `Theme: ${next}`;
  }, { style: "quiet" });
  return control;
}

function header(who: Caller, current: Section | undefined, main: HTMLElement): Node {
  const identity = `${who.team} · ${who.operator ? "operator" : who.role}`;
  return h("header", {}, h("div", { class: "row" },
    button("Skip to content", () => main.focus(), { style: "skip" }),
    h("span", { class: "brand" }, h("img", { src: "icon.svg", alt: "", width: 26, height: 26 }), "Torpor"),
    h("nav", { "aria-label": "Pages" }, sections.map((section) =>
      (who.operator || !section.operatorOnly) && h("a", { href: `#/${section.path}`, "aria-current": section === current && "page" }, section.name))),
    h("span", { class: "tag", title: identity }, identity),
    themeButton(),
    button("Sign out", () => signOut(), { style: "quiet" })));
}

function decode(part: string): string {
  try {
    return decodeURIComponent(part);
  } catch {
    return part;
  }
}

function route(): void {
  if (!caller) return;
  visit.abort();
  visit = new AbortController();
  if (!/^#\/./.test(currentPath())) history.replaceState(null, "", "#/sandboxes");
  visitedPath = currentPath();
  const [, path, ref] = visitedPath.split("/");
  const section = sections.find((candidate) => candidate.path === path);
  const page = { main: h("main", { class: "stack", tabindex: -1 }), caller, canChange: caller.role !== "read-only", signal: visit.signal };
  document.body.replaceChildren(header(caller, section, page.main), page.main);
  if (ref && section?.item) section.item(page, decode(ref));
  else if (!ref && section) section.list(page);
  else page.main.append(h("h1", {}, "Not found"), empty("There is no such page", "Choose one above."));
  page.main.focus({ preventScroll: true });
}

/** Tries the stored key until the server has judged it. A server that is starting or away has not. */
async function resume(secret: string): Promise<void> {
  const notice = alertBox();
  document.body.replaceChildren(h("main", { class: "stack" }, h("h1", {}, "Torpor"), notice));
  while (!caller) {
    try {
      caller = await call<Caller>("/server", { secret });
    } catch (error) {
      if (error instanceof ApiError && error.status === 401) return signOut(revoked);
      show(notice, `${messageOf(error)} This page keeps trying.`);
      await sleep(1000);
    }
  }
  route();
}

function start(): void {
  document.documentElement.dataset.theme = localStorage.getItem(themeItem) ?? "auto";
  // A page follows changes to its own parameters.
  addEventListener("hashchange", () => currentPath() === visitedPath || route());
  addEventListener(keyRefused, () => signOut(revoked));
  const secret = key.get();
  if (secret) void resume(secret);
  else signIn();
}

start();
