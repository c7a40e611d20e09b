// Drives Chromium and the torpor command against the server that the environment names.

import { execFile, execFileSync } from "node:child_process";
import { promisify } from "node:util";
import { type Browser, chromium, type Page } from "playwright-core";

export const origin = process.env.TORPOR_URL ?? "";
export const operatorKey = process.env.TORPOR_API_KEY ?? "";

export async function torpor(...args: string[]): Promise<string> {
  return (await promisify(execFile)("torpor", args)).stdout.trim();
}

export function launch(): Promise<Browser> {
  const executablePath = execFileSync("sh", ["-c", "command -v chromium"], { encoding: "utf8" }).trim();
  return chromium.launch({ executablePath, args: ["--disable-gpu", "--disable-quic"] });
}

export async function signIn(page: Page, key: string): Promise<void> {
  await page.getByLabel("API key").fill(key);
  await page.keyboard.press("Enter");
  await page.getByRole("button", { name: "Sign out" }).waitFor();
}
