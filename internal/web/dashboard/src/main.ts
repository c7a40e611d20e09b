// The frame around every page, and the choice of page.

import { call, key, keyRefused } from "./api.ts";
import { h } from "./dom.ts";
import { messageOf } from "./format.ts";
import { listPage } from "./list.ts";
import { sandboxPage } from "./sandbox.ts";
import { signInPage } from "./signin.ts";
import type { Caller } from "./types.ts";
import { usagePage } from "./usage.ts";
import { button, empty } from "./widgets.ts";

const themeItem = "torpor.theme";
const themes = ["auto", "light", "dark"];

let caller: Caller | undefined;
let visit = new AbortController();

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

function header(who: Caller, section: string, main: HTMLElement): Node {
  const link = (target: string, name: string): Node => h("a", { href: `#/${target}`, "aria-current": section === target && "page" }, name);
  return h("header", {}, h("div", { class: "row" },
    button("Skip to content", () => main.focus(), { style: "skip" }),
    h("span", { class: "brand" }, h("img", { src: "icon.svg", alt: "", width: 26, height: 26 }), "Torpor"),
    h("nav", {}, link("sandboxes", "Sandboxes"), link("usage", "Usage")),
    h("span", { class: "tag", title: "Your team and role" }, `${who.team} · ${who.operator ? "operator" : who.role}`),
    themeButton(),
    button("Sign out", () => signOut(), { style: "quiet" })));
}

function route(): void {
  if (!caller) return;
  visit.abort();
  visit = new AbortController();
  const [, section = "sandboxes", ref] = location.hash.split("/").map((part) => part || undefined);
  const page = { main: h("main", { class: "stack", tabindex: -1 }), caller, signal: visit.signal };
  document.body.replaceChildren(header(caller, section, page.main), page.main);
  if (section === "usage") usagePage(page);
  else if (section === "sandboxes" && ref) sandboxPage(page, ref);
  else if (section === "sandboxes") listPage(page);
  else page.main.append(h("h1", {}, "Not found"), empty("There is no such page", "Choose Sandboxes or Usage above."));
  page.main.focus({ preventScroll: true });
}

async function start(): Promise<void> {
  document.documentElement.dataset.theme = localStorage.getItem(themeItem) ?? "auto";
  addEventListener("hashchange", route);
  addEventListener(keyRefused, () => signOut("That key no longer works. It may have been revoked."));
  const secret = key.get();
  if (!secret) return signIn();
  try {
    caller = await call<Caller>("/server", { secret });
  } catch (error) {
    return signIn(messageOf(error));
  }
  route();
}

void start();
