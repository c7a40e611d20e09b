// What the tests do past E2B's client: Torpor's own commands, and requests to sandbox ports.

import assert from "node:assert/strict";
import { execFile } from "node:child_process";
import { request } from "node:http";
import { text } from "node:stream/consumers";
import { setTimeout as sleep } from "node:timers/promises";
import { promisify } from "node:util";

export async function torpor(...args: string[]): Promise<string> {
  return (await promisify(execFile)("torpor", args)).stdout;
}

/** Calls Torpor's own API, which is cheaper to poll than its command. */
export async function api(method: string, path: string, body?: object) {
  const response = await fetch(`${process.env.TORPOR_URL}/torpor/v1${path}`, {
    method,
    headers: { Authorization: `Bearer ${process.env.TORPOR_API_KEY}`, "Content-Type": "application/json" },
    body: body && JSON.stringify(body),
  });
  const reply = await response.text();
  assert.ok(response.ok, reply);
  return JSON.parse(reply);
}

export async function eventually(condition: () => unknown): Promise<void> {
  const deadline = Date.now() + 120_000;
  while (!(await condition())) {
    assert.ok(Date.now() < deadline, `never held: ${condition}`);
    await sleep(100);
  }
}

export function reaches(id: string, state: string): Promise<void> {
  return eventually(async () => (await api("GET", `/sandboxes/${id}`)).state === state);
}

/** Requests a sandbox's port by its host name, with no need for DNS. */
export function getPort(host: string, headers: Record<string, string> = {}): Promise<[number | undefined, string]> {
  return new Promise((resolve, reject) => {
    request(process.env.E2B_API_URL!, { headers: { ...headers, host } }, async (response) => {
      resolve([response.statusCode, await text(response)]);
    })
      .on("error", reject)
      .end();
  });
}
