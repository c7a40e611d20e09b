// Calls to Torpor's API.

// Not a cookie: sandboxes serve pages on sibling host names and other ports, which cookies reach.
const keyItem = "torpor.key";

export const key = {
  get: (): string | null => sessionStorage.getItem(keyItem),
  set: (secret: string): void => sessionStorage.setItem(keyItem, secret),
  forget: (): void => sessionStorage.removeItem(keyItem),
};

/** Fired on the window when the server refuses the stored key. */
export const keyRefused = "torpor:key-refused";

export class ApiError extends Error {
  /** Zero if the server did not answer. */
  readonly status: number;

  constructor(status: number, message: string) {
    super(message);
    this.status = status;
  }
}

interface Options {
  method?: "GET" | "POST" | "DELETE";
  query?: Record<string, string | number | undefined>;
  json?: object;
  body?: string;
  signal?: AbortSignal;
  /** A key to try in place of the stored one. */
  secret?: string;
}

export async function request(path: string, options: Options = {}): Promise<Response> {
  const url = new URL(`../torpor/v1${path}`, location.href);
  for (const [name, value] of Object.entries(options.query ?? {})) {
    if (value) url.searchParams.set(name, String(value));
  }
  let response: Response;
  try {
    response = await fetch(url, {
      method: options.method,
      headers: { Authorization: `Bearer ${options.secret ?? key.get()}` },
      body: options.json ? JSON.stringify(options.json) : options.body,
      signal: options.signal,
    });
  } catch {
    throw new ApiError(0, "The server cannot be reached. Is “torpor serve” running?");
  }
  if (response.ok) return response;
  if (response.status === 401 && !options.secret) dispatchEvent(new Event(keyRefused));
  const failure: { message?: string } = await response.json().catch(() => ({}));
  throw new ApiError(response.status, failure.message ?? `The server answered ${response.status}.`);
}

export async function call<T>(path: string, options: Options = {}): Promise<T> {
  return (await request(path, options)).json();
}

/** Turns "not found" into undefined, and throws any other failure on. */
export function ifMissing(error: unknown): undefined {
  if (error instanceof ApiError && error.status === 404) return undefined;
  throw error;
}

/** Yields the values of a response that has one JSON value a line. */
export async function* lines<T>(response: Response): AsyncGenerator<T> {
  const reader = response.body?.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let chunk = await reader?.read(); chunk && !chunk.done; chunk = await reader?.read()) {
    const parts = (rest + chunk.value).split("\n");
    rest = parts.pop() ?? "";
    for (const part of parts) {
      if (part) yield JSON.parse(part);
    }
  }
}

export const sandboxPath = (id: string): string => `/sandboxes/${encodeURIComponent(id)}`;

/** The time that many seconds ago, as the API takes it. Zero means the beginning. */
export const since = (seconds: number): string | undefined =>
  seconds ? new Date(Date.now() - seconds * 1000).toISOString() : undefined;
