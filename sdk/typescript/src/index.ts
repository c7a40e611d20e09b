// E2B's SDK for a Torpor server, with Torpor's own features. It reads TORPOR_URL and TORPOR_API_KEY.

// The classes named below take the place of E2B's.
export * from "e2b";
export { E2B, Secret, SecretPaginator, Template, TemplateBase } from "./bound.ts";
export { type Client, createClient, type Models } from "./client.ts";
export { ConnectionConfig } from "./connection.ts";
export { Sandbox, Sandbox as default } from "./sandbox.ts";
export { Thread } from "./thread.ts";
export { Volume } from "./volume.ts";
