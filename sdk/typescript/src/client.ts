// The transport for Torpor's own API. Its paths and types come from the OpenAPI file.

import * as e2b from "e2b";
import { type Client as FetchClient, createQuerySerializer } from "openapi-fetch";
import { resolve } from "./connection.ts";
import type { components, paths } from "./schema.gen.ts";

/** The API's requests and answers, as in `Models["Event"]`. */
export type Models = components["schemas"];

/** Calls any route, as in `client.GET("/sandboxes")`. A failure throws. */
export type Client = FetchClient<paths>;

const errors: Record<number, new (message: string) => Error> = {
  400: e2b.InvalidArgumentError,
  401: e2b.AuthenticationError,
  404: e2b.NotFoundError,
  429: e2b.RateLimitError,
  503: e2b.ServiceBusyError,
  507: e2b.NotEnoughSpaceError,
};

async function failureOf(response: Response): Promise<Error> {
  const isJson = response.headers.get("Content-Type")?.startsWith("application/json");
  const message = isJson ? ((await response.json()) as Models["Error"]).message : (await response.text()).slice(0, 500);
  const failure = new (errors[response.status] ?? e2b.SandboxError)(`${response.status}: ${message}`);
  return Object.assign(failure, { statusCode: response.status });
}

/** Returns a client that shares E2B's connections and proxy. */
export function createClient(opts?: e2b.ConnectionOpts): Client {
  const config = new e2b.ConnectionConfig(resolve(opts));
  // E2B's retries would also repeat a 502 or a 504, and so could run a command twice.
  const once = new e2b.ConnectionConfig({ ...config, apiUrl: `${config.apiUrl}/torpor/v1`, retries: 0 });
  const client = new e2b.ApiClient(once).api as unknown as Client;
  client.use({
    async onRequest({ request, params, options }) {
      // Dots would lead to another route: deleting the thread ".." would delete its sandbox.
      for (const value of Object.values(params.path ?? {})) {
        if (/^\.{0,2}$/.test(String(value))) throw new e2b.InvalidArgumentError(`"${value}" is not a name or an id`);
      }
      // E2B's client joins a list with commas, and Torpor's API repeats the parameter.
      const url = new URL(request.url);
      url.search = createQuerySerializer()(params.query ?? {});
      const body = request.body && (await request.arrayBuffer());
      const signal = options.parseAs === "stream" ? request.signal : config.getSignal(undefined, request.signal);
      for (let retries = config.retries; ; retries--) {
        const response = await options.fetch(new Request(url, { method: request.method, headers: request.headers, body, signal }));
        // The Response of E2B's fetch is of another class than the global one.
        if (response.ok) return new Response(response.body, response);
        const failure = await failureOf(response);
        // Only a request that the rate quota refused is safe to repeat.
        const seconds = response.status === 429 && Number(response.headers.get("Retry-After"));
        if (!seconds || retries === 0) throw failure;
        await new Promise((done) => setTimeout(done, seconds * 1000));
      }
    },
  });
  return client;
}

/** Returns an answer's body, which is there since a failure throws. */
export async function bodyOf<T>(answer: Promise<{ data?: T }>): Promise<NonNullable<T>> {
  return (await answer).data!;
}

/** Yields the values of an answer that has one a line. Leaving the loop ends the request. */
export async function* valuesOf<T>(answer: Promise<{ response: Response }>): AsyncGenerator<T, void> {
  let rest = "";
  for await (const text of (await answer).response.body!.pipeThrough(new TextDecoderStream())) {
    const lines = (rest + text).split("\n");
    rest = lines.pop()!;
    for (const line of lines) if (line) yield JSON.parse(line);
  }
}
