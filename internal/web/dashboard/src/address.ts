// The address, as in #/sandboxes?state=paused. Its path picks the page, and its query holds the page's filters.

export const currentPath = (): string => location.hash.split("?")[0] ?? "";

const currentQuery = (): URLSearchParams => new URLSearchParams(location.hash.slice(currentPath().length));

export const param = (name: string): string => currentQuery().get(name) ?? "";

/** The present address with other parameters. An empty one is left out. */
export function hrefWith(changes: Record<string, string>): string {
  const query = currentQuery();
  for (const [name, value] of Object.entries(changes)) {
    if (value) query.set(name, value);
    else query.delete(name);
  }
  return currentPath() + (query.size > 0 ? `?${query}` : "");
}

export const setParams = (changes: Record<string, string>): void => location.assign(hrefWith(changes));

/** Calls back when the parameters change, by the page's own doing or by Back. */
export function onParams(signal: AbortSignal, changed: () => void): void {
  addEventListener("hashchange", changed, { signal });
}

/** Ties an input to a parameter. Typing makes no steps in the history. It also clears the parameters in reset. */
export function bindInput(signal: AbortSignal, input: HTMLInputElement, name: string, reset: Record<string, ""> = {}): void {
  input.value = param(name);
  input.oninput = () => location.replace(hrefWith({ ...reset, [name]: input.value }));
  onParams(signal, () => {
    if (input.value !== param(name)) input.value = param(name);
  });
}

/** Puts a call off until typing has paused. */
export function debounced(call: () => unknown): () => void {
  let timer: number | undefined;
  return () => {
    clearTimeout(timer);
    timer = setTimeout(call, 120);
  };
}
