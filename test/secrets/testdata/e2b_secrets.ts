// A secret and a rule through E2B's TypeScript client. The hosts are those of main_test.go.
import assert from "node:assert/strict";
import { Sandbox, Secret } from "e2b";

const secret = await Secret.create("node", process.argv[2]!);
const sandbox = await Sandbox.create("slim");
await sandbox.updateNetwork({ rules: { "www.one.test": [{ transform: { headers: { Authorization: Secret.fill(secret.name) } } }] } });
assert.equal((await sandbox.commands.run("curl -sS https://www.one.test/", { timeoutMs: 0 })).stdout, "REAL\n");
assert.equal(await Secret.destroy(secret.secretId), true);
await sandbox.kill();
