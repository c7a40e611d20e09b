import * as e2b from "e2b";
import { resolve, serverUrl } from "./connection.ts";

/** Where each file call takes its options. */
const optionsAt = { list: 1, makeDir: 1, getInfo: 1, exists: 1, readFile: 1, remove: 1, updateMetadata: 2, writeFile: 2 };

/** E2B's Volume, on Torpor. E2B's own forgets its server, and sends file calls to the cloud. */
export class Volume extends e2b.Volume {
  #apiUrl = (this.constructor as typeof Volume).boundOpts?.apiUrl;

  protected static override resolveOpts<T extends e2b.ConnectionOpts>(opts?: T): T {
    return resolve(super.resolveOpts(opts));
  }

  static override async create<V extends typeof e2b.Volume>(this: V, name: string, opts?: e2b.ConnectionOpts) {
    return Volume.#remember((await super.create(name, opts)) as InstanceType<V>, opts);
  }

  static override async connect<V extends typeof e2b.Volume>(this: V, volumeId: string, opts?: e2b.ConnectionOpts) {
    return Volume.#remember((await super.connect(volumeId, opts)) as InstanceType<V>, opts);
  }

  static #remember<V extends e2b.Volume>(volume: V, opts?: e2b.ConnectionOpts): V {
    if (#apiUrl in volume) volume.#apiUrl = serverUrl(opts?.apiUrl || volume.#apiUrl);
    return volume;
  }

  static {
    for (const [name, index] of Object.entries(optionsAt)) {
      const inherited = Reflect.get(e2b.Volume.prototype, name);
      async function call(this: Volume, ...args: unknown[]) {
        const opts = args[index] as e2b.VolumeApiOpts | undefined;
        args[index] = { ...opts, apiUrl: serverUrl(opts?.apiUrl || this.#apiUrl) };
        return inherited.apply(this, args);
      }
      Object.defineProperty(this.prototype, name, { value: call, writable: true, configurable: true });
    }
  }
}
