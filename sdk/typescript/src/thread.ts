import * as e2b from "e2b";
import { bodyOf, type Client, type Models, valuesOf } from "./client.ts";

/** A named conversation with a sandbox, which has its own directory, variables and history. */
export class Thread {
  readonly name: string;
  readonly #client: Client;
  readonly #path: { sandbox: string; thread: string };

  constructor(client: Client, sandboxId: string, name: string) {
    this.name = name;
    this.#client = client;
    this.#path = { sandbox: sandboxId, thread: name };
  }

  /** Runs a shell line after the thread's earlier ones. It returns and throws as `commands.run` does. */
  async run(line: string, opts: { user?: string; timeLimit?: string; signal?: AbortSignal } = {}): Promise<e2b.CommandResult> {
    const answer = this.#client.POST("/sandboxes/{sandbox}/commands", {
      params: { path: this.#path },
      body: { line, thread: this.name, user: opts.user, timeout: opts.timeLimit },
      parseAs: "stream",
      signal: opts.signal,
    });
    const output = { stdout: "", stderr: "" };
    const decoders = { stdout: new TextDecoder(), stderr: new TextDecoder() };
    let missed = 0;
    for await (const event of valuesOf<Models["CommandEvent"]>(answer)) {
      missed += event.missed ?? 0;
      if (event.type === "stdout" || event.type === "stderr") {
        const bytes = Uint8Array.from(atob(event.data ?? ""), (byte) => byte.charCodeAt(0));
        output[event.type] += decoders[event.type].decode(bytes, { stream: true });
      }
      if (event.error) throw new e2b.SandboxError(event.error.message);
      if (!event.exit) continue;
      const exitCode = event.exit.code;
      if (event.exit.timedOut) throw new e2b.TimeoutError("the command was killed at its timeout");
      if (missed) throw new e2b.SandboxError(`the command exited with ${exitCode}, and ${missed} bytes of its output were lost`);
      const result = { exitCode, stdout: output.stdout + decoders.stdout.decode(), stderr: output.stderr + decoders.stderr.decode() };
      if (exitCode !== 0) throw new e2b.CommandExitError({ ...result, error: `exit status ${exitCode}` });
      return result;
    }
    throw new e2b.SandboxError("the connection ended before the command");
  }

  /** Returns the last commands, or those before a `seq`. It wakes nothing. */
  async getLog(query?: { before?: number; limit?: number }): Promise<Models["ThreadEntry"][]> {
    const params = { path: this.#path, query };
    return (await bodyOf(this.#client.GET("/sandboxes/{sandbox}/threads/{thread}/log", { params }))).entries;
  }

  /** Forgets the thread's directory, variables and history. */
  async delete(): Promise<void> {
    await this.#client.DELETE("/sandboxes/{sandbox}/threads/{thread}", { params: { path: this.#path } });
  }
}
