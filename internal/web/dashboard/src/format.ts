// Writes numbers and times for people, and reads those that they type.

import { now } from "./clock.ts";

export const minute = 60;
export const hour = 60 * minute;
export const day = 24 * hour;

/** Keeps two units at most, as in "85 ms", "3m 20s" or "2d 4h". */
export function duration(seconds: number): string {
  if (seconds <= 0) return "0s";
  if (seconds < 1) return `${Number((seconds * 1000).toFixed(seconds < 0.01 ? 1 : 0))} ms`;
  if (seconds < 10) return `${Number(seconds.toFixed(1))}s`;
  const whole = Math.round(seconds);
  const parts: [number, string][] = [
    [Math.floor(whole / day), "d"],
    [Math.floor((whole % day) / hour), "h"],
    [Math.floor((whole % hour) / minute), "m"],
    [whole % minute, "s"],
  ];
  const first = parts.findIndex(([count]) => count > 0);
  return parts.slice(first, first + 2).filter(([count]) => count > 0).map(([count, unit]) => count + unit).join(" ");
}

export function relative(time: string): string {
  const ahead = (Date.parse(time) - now()) / 1000;
  if (Math.abs(ahead) < 2) return "just now";
  const distance = duration(Math.round(Math.abs(ahead)));
  return ahead > 0 ? `in ${distance}` : `${distance.split(" ")[0]} ago`;
}

export function size(bytes: number): string {
  const units = ["B", "KiB", "MiB", "GiB", "TiB"];
  const power = Math.min(Math.floor(Math.log2(Math.max(bytes, 1)) / 10), units.length - 1);
  return `${Number((bytes / 1024 ** power).toFixed(1))} ${units[power]}`;
}

/** Wants a unit, since a bare 512 could mean bytes or MiB. As in the CLI, GB means GiB. */
export function parseSize(text: string): number | undefined {
  const [, number, unit] = /^(\d+(?:\.\d+)?) *(?:([kmgt])(?:i?b)?|b)$/.exec(text.toLowerCase()) ?? [];
  return number ? Math.round(Number(number) * 1024 ** (unit ? "kmgt".indexOf(unit) + 1 : 0)) : undefined;
}

export const count = (n: number, one: string, many = `${one}s`): string => `${n.toLocaleString()} ${n === 1 ? one : many}`;

export const percent = (share: number): string => `${Number((share * 100).toFixed(share < 0.1 ? 1 : 0))}%`;

/** Shows cents from a dollar up, and below that enough places for two significant digits. */
export function dollars(amount: number): string {
  if (amount < 1e-7) return "$0";
  const places = amount >= 1 ? 2 : Math.max(3, 1 - Math.floor(Math.log10(amount)));
  return `$${amount.toLocaleString("en", { minimumFractionDigits: places, maximumFractionDigits: places })}`;
}

export const sentence = (text: string): string => text.charAt(0).toUpperCase() + text.slice(1);

export const messageOf = (error: unknown): string => sentence(error instanceof Error ? error.message : String(error)).replace(/[^.?]$/, "$&.");
