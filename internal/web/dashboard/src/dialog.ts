// Modal dialogs: a question, and a form.

import { type Child, h, show } from "./dom.ts";
import { messageOf } from "./format.ts";
import { alertBox } from "./page.ts";
import { button } from "./widgets.ts";

/** Shows a dialog, and resolves to its return value once it is closed. */
function open(dialog: HTMLDialogElement): Promise<string> {
  document.body.append(dialog);
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.onclose = () => {
      dialog.remove();
      resolve(dialog.returnValue);
    };
  });
}

/** Asks before something that cannot be undone. Cancel has the focus. */
export async function confirm(question: string, consequence: string, verb: string): Promise<boolean> {
  const dialog = h("dialog", { class: "card", "aria-label": question },
    h("div", { class: "stack" }, h("h2", {}, question), h("p", { class: "muted" }, consequence),
      h("div", { class: "row end" }, button("Cancel", () => dialog.close()), button(verb, () => dialog.close("yes"), { style: "danger" }))));
  return (await open(dialog)) === "yes";
}

/** Shows something until the user has done with it. */
export async function tell(title: string, ...content: Child[]): Promise<void> {
  const dialog = h("dialog", { class: "card", "aria-label": title },
    h("div", { class: "stack" }, h("h2", {}, title), content, h("div", { class: "row end" }, button("Done", () => dialog.close()))));
  await open(dialog);
}

/** Shows a form until submit succeeds, and resolves to its result, or to undefined on Cancel. A failure keeps what was typed. */
export async function ask<T>(title: string, verb: string, content: Child, submit: () => Promise<T>): Promise<T | undefined> {
  const [failure, go] = [alertBox(), h("button", { class: "primary" }, verb)];
  const cancel = button("Cancel", () => running || dialog.close());
  const form = h("form", { class: "stack" }, h("h2", {}, title), content, h("div", { class: "stack foot" }, failure, h("div", { class: "row end" }, cancel, go)));
  const dialog = h("dialog", { class: "card form", "aria-label": title }, form);
  let running: Promise<void> | undefined;
  let result: T | undefined;

  async function attempt(): Promise<void> {
    show(failure);
    go.ariaDisabled = cancel.ariaDisabled = "true";
    try {
      result = await submit();
      dialog.close();
    } catch (error) {
      // Escape and Back end a dialog whatever it is doing.
      if (dialog.open && dialog.isConnected) show(failure, messageOf(error));
      else void tell(`${verb} failed`, h("p", {}, messageOf(error)));
    }
    go.ariaDisabled = cancel.ariaDisabled = null;
  }

  form.oninput = () => show(failure);
  form.onsubmit = (event) => {
    event.preventDefault();
    running ??= attempt().finally(() => (running = undefined));
  };
  await open(dialog);
  await running;
  return result;
}
