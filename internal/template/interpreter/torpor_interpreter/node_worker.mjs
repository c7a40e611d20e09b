// Runs the cells of node_kernel.py. It reads one request a line, and writes [type, content] lines
// to the descriptor named by its argument, ending each cell with "done".

import { execFileSync } from "node:child_process";
import crypto from "node:crypto";
import fs from "node:fs";
import inspector from "node:inspector";
import { createRequire, syncBuiltinESMExports } from "node:module";
import { createInterface } from "node:readline";
import util from "node:util";
import v8 from "node:v8";
import vm from "node:vm";

const replies = Number(process.argv[2]);
const session = new inspector.Session();
session.connect();

/** What the interpreter's own snippets call. */
const own = (globalThis[Symbol.for("torpor")] = { prepare, importModule, received: undefined, begin: undefined });
const OWN = "globalThis[Symbol.for('torpor')]";

/** Ends the running cell with an error. It is unset between cells. */
let failCell;

function send(type, content = {}) {
  fs.writeFileSync(replies, JSON.stringify([type, content]) + "\n");
}

function prepare(changes, reseed) {
  for (const [name, value] of Object.entries(changes)) {
    if (value === null) delete process.env[name];
    else process.env[name] = value;
  }
  if (reseed) useKernelRandomness();
}

/** Neither V8's generator nor OpenSSL's can be reseeded from here, so a fork stops using them. */
function useKernelRandomness() {
  const fill = (view) => {
    const source = fs.openSync("/dev/urandom", "r");
    for (let done = 0; done < view.byteLength; ) done += fs.readSync(source, view, done, view.byteLength - done);
    fs.closeSync(source);
    return view;
  };
  const pool = new Uint32Array(4096);
  let used = pool.length;
  Math.random = () => {
    if (used === pool.length) {
      fill(pool);
      used = 0;
    }
    return ((pool[used++] >>> 5) * 2 ** 26 + (pool[used++] >>> 6)) / 2 ** 53;
  };
  crypto.randomBytes = (size, callback) => {
    const bytes = fill(Buffer.alloc(size));
    return callback ? process.nextTick(callback, null, bytes) : bytes;
  };
  crypto.webcrypto.getRandomValues = fill;
  crypto.randomUUID = crypto.webcrypto.randomUUID = () => {
    const bytes = fill(Buffer.alloc(16));
    bytes[6] = (bytes[6] & 0x0f) | 0x40;
    bytes[8] = (bytes[8] & 0x3f) | 0x80;
    return bytes.toString("hex").replace(/^(.{8})(.{4})(.{4})(.{4})/, "$1-$2-$3-$4-");
  };
  syncBuiltinESMExports();
}

/** Imports as a file in the working directory would. */
function importModule(name) {
  return vm.runInThisContext(`import(${JSON.stringify(name)})`, {
    filename: `${process.cwd()}/cell.js`,
    importModuleDynamically: vm.constants.USE_MAIN_CONTEXT_DEFAULT_LOADER,
  });
}

/** Removes types, and turns imports, which only a module may have, into declarations. */
function compile(code, typescript) {
  if (!typescript && !/\bimport\b/.test(code)) return code;
  const flags = [
    `--loader=${typescript ? "ts" : "js"}`,
    "--log-level=error",
    // These put each import on a line of its own, and keep the rest from looking like one.
    "--supported:template-literal=false",
    "--legal-comments=none",
    '--tsconfig-raw={"compilerOptions":{"verbatimModuleSyntax":true}}',
  ];
  let plain;
  try {
    plain = execFileSync("esbuild", flags, { input: code, encoding: "utf8", stdio: "pipe", maxBuffer: Infinity });
  } catch (error) {
    throw new SyntaxError(error.stderr?.trim() || error.message, { cause: error });
  }
  return plain
    .replace(/^import (?:([^"]+?) from )?(".*");$/gm, (_, names = "{}", from) => {
      const load = `await ${OWN}.importModule(${from})`;
      const [, first, all, some] = /^([^\s*{,]+)?,? ?(?:\* as (\S+)|(\{[^]*\}))?$/.exec(names);
      const patterns = [first && `{ default: ${first} }`, all, some?.replaceAll(" as ", ": ")];
      return patterns.map((pattern) => (pattern ? `var ${pattern} = ${load};` : "")).join("");
    })
    .replace(/"(?:[^"\\\n]|\\.)*"|'(?:[^'\\\n]|\\.)*'|(?<![.\w$])import\(/g, (match) =>
      match === "import(" ? `${OWN}.importModule(` : match,
    );
}

/** Turns the inspector's description of a value into the value. */
function unwrap(remote) {
  const { objectId, value, unserializableValue } = remote;
  session.post("Runtime.evaluate", { expression: OWN, objectGroup: "cell" }, (_, holder) => {
    session.post("Runtime.callFunctionOn", {
      objectId: holder.result.objectId,
      functionDeclaration: "function (value) { this.received = value; }",
      arguments: [{ objectId, value, unserializableValue }],
    });
  });
  return own.received;
}

/** Holds each cell's own promise until it settles. Node 24 aborts if one is collected while the inspector awaits it. */
const unsettled = new Set();

/** Evaluates as a browser's console does: with top-level await, and names that may be declared again. */
function evaluate(expression) {
  return new Promise((resolve, reject) => {
    failCell = reject;
    let promise;
    // The cell's promise is the first that its evaluation makes.
    const stopWatching = v8.promiseHooks.onInit((first) => {
      unsettled.add((promise = first));
      stopWatching();
    });
    own.begin = () =>
      session.post("Runtime.evaluate", { expression, replMode: true, objectGroup: "cell" }, (failure, reply) => {
        stopWatching();
        unsettled.delete(promise);
        // An interrupt ends the script from within, where nothing more can run.
        setImmediate(() => {
          if (failure) reject(new Error(failure.message));
          else if (reply.exceptionDetails) reject(unwrap(reply.result));
          else resolve(unwrap(reply.result));
        });
      });
    vm.runInThisContext(`${OWN}.begin()`, { breakOnSigint: true });
  });
}

function describe(value) {
  const data = { "text/plain": util.inspect(value) };
  if (Array.isArray(value) || value?.constructor === Object) {
    try {
      data["application/json"] = JSON.parse(JSON.stringify(value));
    } catch {
      // A cycle or a BigInt leaves only the text.
    }
  }
  return data;
}

async function runCell({ code, typescript }) {
  try {
    const value = await evaluate(compile(code, typescript));
    if (value !== undefined) send("execute_result", { data: describe(value) });
  } catch (thrown) {
    const error = util.types.isNativeError(thrown) ? thrown : { name: "Error", message: util.inspect(thrown) };
    send("error", { ename: error.name, evalue: error.message, traceback: [error.stack ?? ""] });
  }
  failCell = undefined;
  session.post("Runtime.releaseObjectGroup", { objectGroup: "cell" });
  send("done");
}

for (const name of ["stdout", "stderr"]) {
  const decoder = new TextDecoder();
  process[name].write = (chunk, ...rest) => {
    // With no cell running, nobody reads the pipe.
    if (failCell) send("stream", { name, text: typeof chunk === "string" ? chunk : decoder.decode(chunk, { stream: true }) });
    rest.find((argument) => typeof argument === "function")?.();
    return true;
  };
}
globalThis.require = createRequire(`${process.cwd()}/cell.js`);
process.removeAllListeners("warning");
process.on("SIGINT", () => failCell?.(new Error("the cell was interrupted")));
process.on("uncaughtException", (error) => failCell?.(error));

send("ready");
for await (const line of createInterface({ input: process.stdin })) await runCell(JSON.parse(line));
process.exit();
