// Node fills randomUUID and randomInt from a reserve of random bytes, which a sandbox's copies would
// share. These versions keep none. NODE_OPTIONS loads this file.
"use strict";

const crypto = process.getBuiltinModule?.("node:crypto") ?? module.require("crypto");

for (const name of ["randomUUID", "randomUUIDv7"].filter((name) => crypto[name])) {
  const cached = crypto[name];
  crypto[name] = (options) => cached({ ...options, disableEntropyCache: true });
}
if (crypto.webcrypto?.randomUUID) {
  Object.getPrototypeOf(crypto.webcrypto).randomUUID = () => crypto.randomUUID();
}

const { randomInt } = crypto;
crypto.randomInt = (...args) => {
  const callback = typeof args.at(-1) === "function" ? args.pop() : undefined;
  randomInt(...args); // This throws Node's own error for a bad range.
  const [min, max] = args[1] === undefined ? [0, args[0]] : args;
  // A draw from the last, partial multiple of the range would favour low numbers.
  const limit = 2 ** 48 - (2 ** 48 % (max - min));
  let draw = limit;
  while (draw >= limit) draw = crypto.randomBytes(6).readUIntBE(0, 6);
  const value = min + (draw % (max - min));
  return callback ? process.nextTick(callback, undefined, value) : value;
};
