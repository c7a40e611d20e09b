// Asks for an API key.

import { ApiError, call, key } from "../api.ts";
import { h } from "../dom.ts";
import { messageOf } from "../format.ts";
import { alertBox } from "../page.ts";
import type { Caller } from "../types.ts";

const notAKey = "That is not a key of this server. Check that you copied all of it, and that it has not been revoked.";

export function signInPage(problem: string, done: (caller: Caller) => void): void {
  const input = h("input", { type: "password", required: true, autocomplete: "current-password" });
  const notice = alertBox();
  notice.textContent = problem;
  const form = h("form", { class: "card stack sign-in" },
    h("div", { class: "row" }, h("img", { src: "icon.svg", alt: "", width: 36, height: 36 }), h("h1", {}, "Torpor")),
    h("label", {}, "API key", input),
    notice,
    h("button", { class: "primary" }, "Sign in"),
    h("p", { class: "muted small" }, "On the server, ", h("code", {}, "sudo torpor env"),
      " prints the first key as TORPOR_API_KEY. The key is kept in this tab until you close it."));

  input.oninput = () => notice.replaceChildren();
  form.onsubmit = async (event) => {
    event.preventDefault();
    // People paste the whole line that `torpor env` prints.
    const secret = input.value.replace(/^.*=/, "").replace(/['"\s]/g, "");
    if (!/^[!-~]+$/.test(secret)) {
      notice.textContent = notAKey;
      return;
    }
    try {
      const caller = await call<Caller>("/server", { secret });
      key.set(secret);
      done(caller);
    } catch (error) {
      notice.textContent = error instanceof ApiError && error.status === 401 ? notAKey : messageOf(error);
      input.select();
    }
  };
  document.body.replaceChildren(h("main", {}, form));
  input.focus();
}
