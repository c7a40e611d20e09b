// Builds elements. Strings only ever become text nodes, so nothing that users write is parsed as HTML.

export type Child = Node | string | false | undefined | Child[];
type Attributes = Record<string, string | number | boolean | undefined | ((event: Event) => void)>;

/** A function is taken as the click handler, and false or undefined leaves an attribute out. */
export function h<Tag extends keyof HTMLElementTagNameMap>(tag: Tag, attributes: Attributes, ...children: Child[]): HTMLElementTagNameMap[Tag] {
  return fill(document.createElement(tag), attributes, children);
}

export function svg(tag: string, attributes: Attributes, ...children: Child[]): SVGElement {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

function fill<E extends HTMLElement | SVGElement>(element: E, attributes: Attributes, children: Child[]): E {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.onclick = value;
    else if (value !== false && value !== undefined) element.setAttribute(name, String(value));
  }
  element.append(...nodes(children));
  return element;
}

function nodes(child: Child): Node[] {
  if (Array.isArray(child)) return child.flatMap(nodes);
  if (!child) return [];
  return [typeof child === "string" ? document.createTextNode(child) : child];
}

const keyOf = (node: Node): string | null => (node instanceof Element ? node.getAttribute("data-key") : null);

/**
 * Makes parent hold children, changing as little as it can so that focus, scrolling and selections survive. An element
 * with a data-key is only ever updated from one with the same, so the focus stays with its row when a list shifts.
 */
export function show(parent: Node, ...children: Child[]): void {
  const wanted = nodes(children);
  const wantedKeys = new Set(wanted.map(keyOf));
  const keyed = new Map<string | null, ChildNode>();
  for (const node of [...parent.childNodes]) {
    if (keyOf(node) === null) continue;
    if (wantedKeys.has(keyOf(node))) keyed.set(keyOf(node), node);
    else node.remove();
  }
  const focused = document.activeElement;
  wanted.forEach((next, i) => {
    const here = parent.childNodes[i];
    const old = keyOf(next) !== null ? keyed.get(keyOf(next)) : here && keyOf(here) === null ? here : undefined;
    if (old !== here || !old) parent.insertBefore(old ?? next, here ?? null);
    if (!old) return;
    if (old.nodeName !== next.nodeName) old.replaceWith(next);
    else if (old instanceof Element && next instanceof Element) update(old, next);
    else if (old.nodeValue !== next.nodeValue) old.nodeValue = next.nodeValue;
  });
  while (parent.childNodes.length > wanted.length) parent.lastChild?.remove();
  // Moving an element takes the focus from it.
  if (focused instanceof HTMLElement && focused !== document.activeElement) focused.focus({ preventScroll: true });
}

function update(old: Element, next: Element): void {
  for (const name of old.getAttributeNames()) {
    if (!next.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value } of next.attributes) {
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  if (old instanceof HTMLElement && next instanceof HTMLElement) old.onclick = next.onclick;
  if (old instanceof HTMLInputElement && next instanceof HTMLInputElement) old.checked = next.checked;
  show(old, [...next.childNodes]);
}

/** Hands a file to the browser's downloads. */
export function download(name: string, content: Blob): void {
  // With its own type, a sandbox's HTML could be opened as a page of this origin.
  const url = URL.createObjectURL(new Blob([content], { type: "application/octet-stream" }));
  h("a", { href: url, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(url), 60_000);
}
