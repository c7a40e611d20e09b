// The parts of api/openapi.yaml that the dashboard reads.

export type State = "running" | "paused" | "hibernated" | "expired" | "deleted";

export type Role = "admin" | "member" | "read-only";

export interface Resources {
  cpus: number;
  memoryBytes: number;
  diskBytes: number;
}

export type Policy = Partial<Record<"autoPause" | "hibernateAfter" | "maxRuntime" | "autoDelete", string>>;

export interface Caller {
  team: string;
  keyId: string;
  role: Role;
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
  resources: Resources;
  policy: Policy;
  egress: { noInternet?: boolean; allow?: string[]; deny?: string[] };
  secrets?: { variable: string; secret: string; hosts: string[] }[];
  volumes: { volume: string; path: string }[];
  boots: number;
  worker?: string;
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
  seq: number;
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
  sandboxId: string;
  template?: string;
  resources: Resources;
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
  sandbox?: { name?: string; team: string; state: State; labels?: Record<string, string> };
  sandboxes: number;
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
  sentBytes: number;
  receivedBytes: number;
  costs?: Record<string, number>;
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
  costProblem?: string;
}

export type TerminalEvent =
  | { type: "alive" }
  | { type: "start"; id: string; offset?: number }
  | { type: "written"; id: string }
  | { type: "output"; offset: number; data?: string }
  | { type: "gap"; offset: number; missed: number }
  | { type: "exit"; exit: { code: number } }
  | { type: "lost" | "error"; error: { code: string; message: string } };

export interface Command {
  pid: number;
  args: string[];
  cwd?: string;
}

export interface Port {
  url: string;
  secret?: boolean;
  private: boolean;
}

export interface GuestFile {
  name: string;
  path: string;
  type: "file" | "folder" | "other";
  size: number;
  mode: string;
  owner: string;
  modifiedAt?: string;
  linkTarget?: string;
}

export interface Diff {
  changes: { change: string; path: string; type: string; size: number }[];
  incomplete: boolean;
}

export interface Connection {
  seq: number;
  time: string;
  protocol?: string;
  name?: string;
  address?: string;
  port?: number;
  allowed: boolean;
  count: number;
  sentBytes: number;
  receivedBytes: number;
  secrets?: string[];
}

export interface Build {
  id: string;
  status: "waiting" | "building" | "ready" | "failed";
  step?: string;
  error?: string;
  sizeBytes?: number;
  createdAt: string;
  finishedAt?: string;
}

export interface Template {
  id: string;
  name: string;
  builtIn: boolean;
  ready: boolean;
  tags: Record<string, string>;
  builds: Build[];
  updatedAt: string;
}

export interface LogLine {
  level: string;
  message: string;
}

export interface Volume {
  id: string;
  name: string;
  sizeBytes: number;
  storedBytes: number;
  s3?: string;
  sandboxes: string[];
  createdAt: string;
}

export interface Secret {
  id: string;
  name: string;
  version: number;
  locked?: boolean;
  updatedAt: string;
}

export interface Key {
  id: string;
  name?: string;
  team: string;
  role: Role;
  hint: string;
  createdAt: string;
  revokedAt?: string;
  secret?: string;
}

export type Quota = Record<"awake" | "cpus" | "memoryBytes" | "storageBytes" | "requestRate", number>;

export interface Team {
  name: string;
  quota: Quota;
  use: Partial<Quota>;
}

export interface Worker {
  id: string;
  name: string;
  pool: string;
  region?: string;
  state: string;
  version: string;
  joinedAt: string;
  sandboxes: number;
  maxSandboxes?: number;
  cpus: number;
  busyCpus: number;
  memoryBytes: number;
  freeBytes: number;
  load: number;
}
