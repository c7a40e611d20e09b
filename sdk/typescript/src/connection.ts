// Points E2B's classes at a Torpor server, and never at E2B's cloud.

import * as e2b from "e2b";

const cure = 'run `eval "$(sudo torpor env)"`';

/** Returns the server's URL, with no slash at its end. */
export function serverUrl(given?: string): string {
  const url = given || globalThis.process?.env.TORPOR_URL;
  if (!url) throw new e2b.InvalidArgumentError(`TORPOR_URL is not set: ${cure}, or pass apiUrl`);
  if (!/^https?:\/\//i.test(url) || !URL.canParse(url)) {
    throw new e2b.InvalidArgumentError(`the server's URL must look like http://127.0.0.1:7700, and is "${url}"`);
  }
  return url.replace(/\/+$/, "");
}

/** Fills in each setting that E2B's SDK would otherwise take from its own variables or defaults. */
export function resolve<T extends e2b.ConnectionOpts>(opts?: T): T {
  const apiUrl = serverUrl(opts?.apiUrl);
  const apiKey = opts?.apiKey || globalThis.process?.env.TORPOR_API_KEY;
  if (!apiKey) throw new e2b.AuthenticationError(`TORPOR_API_KEY is not set: ${cure}, or pass apiKey`);
  // The server gives each sandbox its real domain.
  const domain = new URL(apiUrl).hostname;
  return { ...opts, apiUrl, apiKey, sandboxUrl: opts?.sandboxUrl || apiUrl, domain, debug: false } as T;
}

/** E2B's ConnectionConfig, on Torpor. */
export class ConnectionConfig extends e2b.ConnectionConfig {
  constructor(opts?: e2b.ConnectionOpts) {
    super(resolve(opts));
  }
}
