import * as e2b from "e2b";
import { bodyOf, type Client, createClient, type Models, valuesOf } from "./client.ts";
import { resolve } from "./connection.ts";
import { Thread } from "./thread.ts";

/** Asks for the records that follow a `seq`. Without one, the newest come. */
type Page = { after?: number; limit?: number };

const idOf = (snapshot: string | e2b.SnapshotInfo) => (typeof snapshot === "string" ? snapshot : snapshot.snapshotId);

/** E2B's Sandbox, with what Torpor adds. A duration is text such as "500ms", "1h30m", "7d" or "never". */
export class Sandbox extends e2b.Sandbox {
  /** A client with this sandbox's server and key, for the routes that have no method here. */
  readonly client: Client = createClient(this.connectionConfig);
  readonly #params = { path: { sandbox: this.sandboxId } };

  constructor(opts: ConstructorParameters<typeof e2b.Sandbox>[0]) {
    super(resolve(opts));
  }

  protected static override resolveOpts<T extends e2b.ConnectionOpts>(opts?: T): T {
    return resolve(super.resolveOpts(opts));
  }

  /** Returns the team's sandbox of that name as it is, or else creates it with these settings and no timeout. */
  static async getOrCreate<S extends typeof Sandbox>(
    this: S,
    name: string,
    settings?: Omit<Models["SandboxRequest"], "name">,
    opts?: e2b.ConnectionOpts,
  ): Promise<InstanceType<S>> {
    const request = { body: { ...settings, name }, signal: opts?.signal };
    const { id } = await bodyOf(createClient(this.resolveOpts(opts)).POST("/sandboxes", request));
    return this.get(id, opts);
  }

  /** Returns a sandbox that exists. Unlike `connect`, it wakes nothing and renews no clock. */
  static async get<S extends typeof Sandbox>(this: S, nameOrId: string, opts?: e2b.ConnectionOpts): Promise<InstanceType<S>> {
    const { signal, ...connection } = this.resolveOpts(opts);
    const client = createClient(connection);
    const { id, state } = await bodyOf(client.GET("/sandboxes/{sandbox}", { params: { path: { sandbox: nameOrId } }, signal }));
    if (state === "expired") throw new e2b.SandboxNotFoundError(`sandbox ${id} has expired: \`torpor recover\` brings it back`);
    const [info, tokens] = await Promise.all([
      this.getInfo(id, opts),
      bodyOf(client.GET("/sandboxes/{sandbox}/secrets", { params: { path: { sandbox: id } }, signal })),
    ]);
    return new this({
      ...connection,
      sandboxId: id,
      sandboxDomain: info.sandboxDomain,
      envdVersion: info.envdVersion,
      envdAccessToken: tokens.accessToken,
      trafficAccessToken: tokens.trafficToken,
    }) as InstanceType<S>;
  }

  /** Returns the state, clocks and settings. It wakes nothing. */
  inspect(): Promise<Models["Sandbox"]> {
    return bodyOf(this.client.GET("/sandboxes/{sandbox}", { params: this.#params }));
  }

  /** Changes the name, labels, variables or other settings, all or none. */
  update(change: Models["SandboxChange"]): Promise<Models["Sandbox"]> {
    return bodyOf(this.client.PATCH("/sandboxes/{sandbox}", { params: this.#params, body: change }));
  }

  /** Sets the clocks that are given, and leaves the others. */
  setClocks(policy: Models["Policy"]): Promise<Models["Sandbox"]> {
    return this.update({ policy });
  }

  /** Sets the shell lines that run around transitions. An empty line removes its hook. */
  setHooks(hooks: Models["HookChange"]): Promise<Models["Sandbox"]> {
    return this.update({ hooks });
  }

  /** Changes the size, and keeps the processes. A disk cannot shrink. */
  resize(resources: Models["Resources"]): Promise<Models["Sandbox"]> {
    return this.update({ resources });
  }

  /** Saves the sandbox to disk and frees its memory. The next command or request wakes it. */
  hibernate(body: Models["HibernateRequest"] = {}): Promise<Models["Sandbox"]> {
    return bodyOf(this.client.POST("/sandboxes/{sandbox}/hibernate", { params: this.#params, body }));
  }

  /** Wakes the sandbox, and keeps it from idle sleep for a time. "0s" ends that. */
  keepAwake(duration: string): Promise<Models["Sandbox"]> {
    return bodyOf(this.client.POST("/sandboxes/{sandbox}/keep-awake", { params: this.#params, body: { for: duration } }));
  }

  /** Ends every process, and boots from the disk. */
  reboot(): Promise<Models["Sandbox"]> {
    return bodyOf(this.client.POST("/sandboxes/{sandbox}/reboot", { params: this.#params }));
  }

  /** Returns to a snapshot's files and processes. The result is a new snapshot of the state that was replaced. */
  async rollback(snapshot: string | e2b.SnapshotInfo): Promise<Models["Snapshot"]> {
    const body = { snapshot: idOf(snapshot) };
    return (await bodyOf(this.client.POST("/sandboxes/{sandbox}/rollback", { params: this.#params, body }))).kept;
  }

  /** Lists the files that differ from a snapshot's, or else the template's. It wakes nothing. */
  diff(snapshot?: string | e2b.SnapshotInfo, opts?: { path?: string }): Promise<Models["Diff"]> {
    const query = { snapshot: snapshot && idOf(snapshot), path: opts?.path };
    return bodyOf(this.client.GET("/sandboxes/{sandbox}/diff", { params: { ...this.#params, query } }));
  }

  /** Returns a port's lasting URL, with its secret or the headers that it needs. It wakes nothing. */
  getPort(port: number): Promise<Models["Port"]> {
    return bodyOf(this.client.GET("/sandboxes/{sandbox}/ports/{port}", { params: { path: { sandbox: this.sandboxId, port } } }));
  }

  /** Returns the thread of that name. Its first command makes it. */
  thread(name: string): Thread {
    return new Thread(this.client, this.sandboxId, name);
  }

  /** Lists the threads. It wakes nothing. */
  async listThreads(): Promise<Models["Thread"][]> {
    return (await bodyOf(this.client.GET("/sandboxes/{sandbox}/threads", { params: this.#params }))).threads;
  }

  /** Returns a page of events, oldest first. It wakes nothing. */
  async listEvents(page?: Page): Promise<Models["Event"][]> {
    return (await bodyOf(this.client.GET("/events", { params: { query: { ...page, sandbox: this.sandboxId } } }))).events;
  }

  /** Yields events as they happen, first any that follow a `seq`. It ends when the server stops. */
  async *followEvents({ after, signal }: { after?: number; signal?: AbortSignal } = {}): AsyncGenerator<Models["Event"], void> {
    const params = { query: { sandbox: this.sandboxId, after } };
    yield* valuesOf<Models["Event"]>(this.client.GET("/events/stream", { params, parseAs: "stream", signal }));
  }

  /** Returns a page of outbound connections, oldest first. It wakes nothing. */
  async listConnections(page?: Page): Promise<Models["Connection"][]> {
    const params = { ...this.#params, query: page };
    return (await bodyOf(this.client.GET("/sandboxes/{sandbox}/connections", { params }))).connections;
  }

  /** Returns what the sandbox has used, and its cost. It wakes nothing. */
  getUsage(range?: { since?: Date; until?: Date }): Promise<Models["UsageReport"]> {
    const query = { sandbox: this.sandboxId, since: range?.since?.toISOString(), until: range?.until?.toISOString() };
    return bodyOf(this.client.GET("/usage", { params: { query } }));
  }
}
