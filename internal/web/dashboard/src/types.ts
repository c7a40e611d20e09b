// The parts of api/openapi.yaml that the dashboard reads.

export type State = "running" | "paused" | "hibernated" | "expired" | "deleted";

export interface Caller {
  team: string;
  role: "admin" | "member" | "read-only";
  operator: boolean;
}

export interface Sandbox {
  id: string;
  name?: string;
  state: State;
  cause: string;
  hold?: string;
  problem?: string;
  labels: Record<string, string>;
  template?: string;
  resources: { cpus: number; memoryBytes: number; diskBytes: number };
  policy: { autoPause: string; hibernateAfter: string };
  hasMemory: boolean;
  runtimeLeft?: string;
  createdAt: string;
  stateSince: string;
  lastUsedAt: string;
  keepAwakeUntil?: string;
  timeoutAt?: string;
  deleteAt?: string;
  archivedAt?: string;
  memoryLostAt?: string;
}

export interface SandboxEvent {
  time: string;
  type: string;
  from?: State;
  to?: State;
  cause?: string;
  durationMs: number;
  error?: string;
  detail?: string;
  key?: string;
}

export interface Snapshot {
  id: string;
  name?: string;
  reason: string;
  hasMemory: boolean;
  createdAt: string;
}

export interface StateTotal {
  state: State;
  sandboxes: number;
  cpus: number;
  memoryBytes: number;
  storedBytes: number;
}

export interface Timeline {
  since: string;
  until: string;
  stepSeconds: number;
  points: { time: string; cpuPercent: number; memoryBytes: number }[];
  states: { state: State; since: string; until: string }[];
}

export interface UsageRow {
  key: string;
  sandbox?: { name?: string; team: string; state: State };
  cpuSeconds: number;
  busySeconds: number;
  dutyCycle: number;
  runningSeconds: number;
  pausedSeconds: number;
  hibernatedSeconds: number;
  expiredSeconds: number;
  wallSeconds: number;
  storedBytes: number;
  wakes: number;
  wakeSeconds: number;
}

export interface Bill {
  card: string;
  title: string;
  source: string;
  dated: string;
  total: number;
  idle: number;
  neverAsleep: number;
}

export interface UsageReport {
  by: string;
  groups: number;
  rows: UsageRow[];
  total: UsageRow;
  cost: { bills: Bill[]; breakEvens: { dutyCycle: number; cheaperBelow: string; cheaperAbove: string }[] };
}

export type CommandEvent =
  | { type: "start"; id: string }
  | { type: "stdout" | "stderr"; data: string }
  | { type: "gap"; missed: number }
  | { type: "exit"; exit: { code: number } }
  | { type: "error"; error: { message: string } };
