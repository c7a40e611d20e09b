// Calls to Torpor's API.

import { setClock, sleep } from "./clock.ts";
import { duration, minute } from "./format.ts";

// Not a cookie: sandboxes serve pages on sibling host names and other ports, which cookies reach.
const keyItem = "torpor.key";

export const key = {
  get: (): string | null => sessionStorage.getItem(keyItem),
  set: (secret: string): void => sessionStorage.setItem(keyItem, secret),
  forget: (): void => sessionStorage.removeItem(keyItem),
};

/** Fired on the window when the server refuses the stored key. */
export const keyRefused = "torpor:key-refused";

/** Seconds to wait for an answer. Work may wake a sandbox from the archive. The server itself ends a transfer that stalls. */
export const timeouts = { read: 10, work: 5 * minute, transfer: 0 };
const rateRetries = 15;

export class ApiError extends Error {
  /** Zero if the server did not answer. */
  readonly status: number;

  constructor(status: number, message: string) {
    super(message);
    this.status = status;
  }
}

interface Options {
  method?: "GET" | "POST" | "PUT" | "PATCH" | "DELETE";
  query?: Record<string, string | number | undefined>;
  json?: object;
  body?: Blob;
  signal?: AbortSignal;
  /** One of timeouts. The default is read for a GET, and work for the rest. */
  timeout?: number;
  /** A key to try in place of the stored one. */
  secret?: string;
}

export function apiURL(path: string, query: Options["query"] = {}): URL {
  const url = new URL(`../torpor/v1${path}`, location.href);
  for (const [name, value] of Object.entries(query)) {
    if (value) url.searchParams.set(name, String(value));
  }
  return url;
}

/** Sends a request and reads its answer, both within the timeout. It waits out the team's rate quota. */
export async function request<T>(path: string, options: Options, read: (response: Response) => Promise<T>): Promise<T> {
  const { method = "GET", timeout = method === "GET" ? timeouts.read : timeouts.work } = options;
  for (let attempt = 0; ; attempt++) {
    const late = new AbortController();
    const timer = timeout ? setTimeout(() => late.abort(), timeout * 1000) : undefined;
    try {
      const response = await fetch(apiURL(path, options.query), {
        method,
        headers: { Authorization: `Bearer ${options.secret ?? key.get()}` },
        body: options.json ? JSON.stringify(options.json) : options.body,
        signal: options.signal ? AbortSignal.any([options.signal, late.signal]) : late.signal,
        // Chromium would otherwise hold a request until another tab's for the same URL is answered.
        cache: "no-store",
      });
      setClock(response.headers.get("Date"));
      if (response.ok) return await read(response);
      const failure: { message?: string } = await response.json().catch(() => ({}));
      if (response.status === 401 && !options.secret) dispatchEvent(new Event(keyRefused));
      const overRate = response.status === 429 && response.headers.has("Retry-After");
      if (!overRate || attempt === rateRetries) throw new ApiError(response.status, failure.message ?? `The server answered ${response.status}.`);
    } catch (error) {
      if (error instanceof ApiError) throw error;
      const cause = late.signal.aborted ? `The server did not answer within ${duration(timeout)}.` : "The server cannot be reached.";
      throw new ApiError(0, method === "GET" ? cause : `${cause} The change may or may not have been made.`);
    } finally {
      clearTimeout(timer);
    }
    await sleep(500 + 1000 * Math.random());
  }
}

export const call = <T>(path: string, options: Options = {}): Promise<T> => request(path, options, (response) => response.json());

/** Makes a change whose answer is not needed. */
export const send = (method: Options["method"], path: string, json?: object): Promise<void> =>
  request(path, { method, json }, async (response) => void (await response.text()));

/** Follows the cursors of a list, and returns the items that each page has in a field. */
export async function callAll<T>(path: string, field: string, signal?: AbortSignal): Promise<T[]> {
  const items: T[] = [];
  let cursor: string | undefined;
  do {
    const page = await call<Record<string, T[]> & { nextCursor?: string }>(path, { signal, query: { limit: 1000, cursor } });
    items.push(...(page[field] ?? []));
    cursor = page.nextCursor;
  } while (cursor);
  return items;
}

/** Turns "not found" into undefined, and throws any other failure on. */
export function ifMissing(error: unknown): undefined {
  if (error instanceof ApiError && error.status === 404) return undefined;
  throw error;
}

/**
 * Reads a stream of JSON lines until it ends, or for ms. A browser has six connections to a server for all of its
 * tabs, so none may be held for long.
 */
export async function linesWithin<T>(response: Response, ms: number): Promise<T[]> {
  const reader = response.body?.pipeThrough(new TextDecoderStream()).getReader();
  const timer = setTimeout(() => void reader?.cancel().catch(() => undefined), ms);
  let text = "";
  for (let chunk = await reader?.read(); chunk && !chunk.done; chunk = await reader?.read()) text += chunk.value;
  clearTimeout(timer);
  return text.split("\n").slice(0, -1).filter(Boolean).map((line) => JSON.parse(line));
}

/** Escapes each value, as in route`/secrets/${name}`. */
export const route = (parts: TemplateStringsArray, ...values: (string | number)[]): string => String.raw({ raw: parts }, ...values.map(encodeURIComponent));
