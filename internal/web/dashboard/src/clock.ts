// The server's time. The browser's clock may be wrong, so only its stopwatch is used.

/** The Date header drops the fraction of its second, and takes time to arrive. */
const toleranceMs = 3000;

let origin = Date.now() - performance.now();
let known = false;

export const now = (): number => origin + performance.now();

/** Takes the Date header of an answer. Each is a lower bound on the time, so the highest is the best. */
export function setClock(header: string | null): void {
  const bound = Date.parse(header ?? "") - performance.now();
  if (Number.isNaN(bound)) return;
  if (!known || bound > origin || bound < origin - toleranceMs) origin = bound;
  known = true;
}

/** The time that many seconds ago, as the API takes it. Zero means the beginning. */
export const since = (seconds: number): string | undefined => (seconds ? new Date(now() - seconds * 1000).toISOString() : undefined);

export const sleep = (ms: number): Promise<void> => new Promise((done) => setTimeout(done, ms));
