// The fields of forms. Each reads what was typed, or throws an error that names it.

import { type Child, h } from "./dom.ts";
import { parseSize } from "./format.ts";
import { button } from "./widgets.ts";

interface Settings {
  value?: string;
  placeholder?: string;
  required?: boolean;
  /** The id of a datalist. */
  list?: string;
  type?: "password" | "checkbox";
  /** Makes it a text area of that many lines. */
  rows?: number;
  /** Makes it a menu. */
  options?: string[];
}

const plain = { autocomplete: "off", spellcheck: "false", autocapitalize: "off" };

export class Field {
  readonly element: HTMLElement;
  readonly input: HTMLInputElement | HTMLTextAreaElement | HTMLSelectElement;
  private readonly label: string;
  private readonly initial: string;

  constructor(label: string, { value, options, ...attributes }: Settings = {}) {
    this.label = label;
    this.input = options ? h("select", {}, options.map((option) => h("option", {}, option))) : h(attributes.rows ? "textarea" : "input", { ...plain, ...attributes });
    if (value) this.input.value = value;
    this.initial = this.text();
    this.element = h("label", { class: attributes.type === "checkbox" ? "check" : "field" }, h("span", {}, label), this.input);
  }

  text(): string {
    return this.input.value.trim();
  }

  /** Undefined if it is as it began, so that a rounded size, or a value that another has since changed, is not sent back. */
  changed(): string | undefined {
    return this.text() === this.initial ? undefined : this.text();
  }

  checked(): boolean {
    return this.input instanceof HTMLInputElement && this.input.checked;
  }

  /** Like changed, for a whole number. An emptied field gives ifEmpty. */
  count(ifEmpty?: number): number | undefined {
    return this.parse(ifEmpty, (text) => (/^\d{1,9}$/.test(text) ? Number(text) : undefined), "a whole number above 0");
  }

  /** Like count, for bytes. */
  size(ifEmpty?: number): number | undefined {
    return this.parse(ifEmpty, parseSize, "a size such as 512 MiB or 2 GiB");
  }

  private parse(ifEmpty: number | undefined, read: (text: string) => number | undefined, wanted: string): number | undefined {
    const text = this.changed();
    if (!text) return text === undefined ? undefined : ifEmpty;
    const value = read(text);
    if (value) return value;
    this.input.focus();
    throw new Error(`${this.label} must be ${wanted}, and “${text}” is not`);
  }
}

export const words = (text: string): string[] => text.split(/[\s,]+/).filter(Boolean);

export function group(name: string, ...content: (Field | Child)[]): Node {
  return h("fieldset", {}, h("legend", {}, name), h("div", { class: "fields" }, content.map((each) => (each instanceof Field ? each.element : each))));
}

/** Rows of inputs that can be added and removed. */
export class Rows {
  readonly element: Node;
  private readonly list = h("div", { class: "rows" });
  private readonly adder: HTMLElement;
  private readonly noun: string;
  private readonly columns: [name: string, list?: string][];

  constructor(title: string, noun: string, columns: [name: string, list?: string][], initial: string[][] = []) {
    [this.noun, this.columns] = [noun, columns];
    this.adder = button(`Add a ${noun.toLowerCase()}`, () => this.add([]).querySelector("input")?.focus(), { style: "link" });
    for (const values of initial) this.add(values);
    this.element = h("fieldset", {}, h("legend", {}, title), this.list, this.adder);
  }

  private add(values: string[]): HTMLElement {
    const remove = (): void => {
      row.remove();
      this.adder.focus();
    };
    const row = h("div", {},
      this.columns.map(([name, list], i) => h("input", { ...plain, list, value: values[i], placeholder: name, "aria-label": `${this.noun} ${name}` })),
      button("Remove", remove, { style: "quiet" }));
    return this.list.appendChild(row);
  }

  /** Leaves out empty rows. The first column must be filled in, and must not repeat. */
  read(): string[][] {
    const rows = [...this.list.children].map((row) => [...row.querySelectorAll("input")].map((input) => input.value)).filter((row) => row.some(Boolean));
    const [noun, column] = [this.noun.toLowerCase(), this.columns[0]?.[0]];
    rows.forEach(([first], i) => {
      if (!first) throw new Error(`each ${noun} needs a ${column}`);
      if (rows.findIndex(([other]) => other === first) < i) throw new Error(`two ${noun}s have the ${column} “${first}”`);
    });
    return rows;
  }

  pairs(): Map<string, string> {
    return new Map(this.read().map(([key = "", value = ""]) => [key, value]));
  }
}

/** A datalist that fills in when its names arrive. Without them, the field still takes what is typed. */
export function suggestions(id: string, names: Promise<(string | undefined)[]>): Node {
  const list = h("datalist", { id });
  names.then((all) => list.append(...all.flatMap((value) => (value ? h("option", { value }) : []))), () => undefined);
  return list;
}
