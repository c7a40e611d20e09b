// Usage: node workers.test.ts SCREENSHOTS, against a cluster of one worker.

import { create, enter, inBrowser, review, row } from "./suite.ts";

inBrowser("the operator sees a worker and its sandboxes", async (page) => {
  await create("placed");
  await enter(page, "workers");
  await row(page, "worker-0").getByText("ready").waitFor();
  await row(page, "worker-0").getByRole("cell", { name: /^1( of \d+)?$/ }).waitFor();
  await review(page, "workers");
});
