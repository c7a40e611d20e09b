// Builds templates through E2B's JavaScript client.
import assert from "node:assert/strict";
import { BuildError, Sandbox, Template, waitForPort } from "e2b";

const template = Template({ fileContextPath: process.argv[2] })
  .fromBaseImage()
  .copy("index.html", "site/")
  .setStartCmd("cd site && python3 -m http.server 8000", waitForPort(8000));

const built = await Template.buildInBackground(template, "typescript:v1");
let status = "waiting";
while (status === "waiting" || status === "building") {
  await new Promise((resolve) => setTimeout(resolve, 200));
  ({ status } = await Template.getBuildStatus(built));
}
assert.equal(status, "ready");
assert.equal(await Template.exists("typescript"), true);
await assert.rejects(Sandbox.create("typescript"), /no tag/);
await Template.assignTags("typescript:v1", "default");

const sandbox = await Sandbox.create("typescript", { envs: { WORD: "own" } });
const { stdout } = await sandbox.commands.run("curl -sS localhost:8000; echo ' '$WORD $E2B_SANDBOX_ID");
assert.equal(stdout, `served own ${sandbox.sandboxId}\n`);
await sandbox.kill();

await assert.rejects(Template.build(Template().fromTemplate("absent"), "orphan"), BuildError);
