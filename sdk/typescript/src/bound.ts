// E2B's classes that need nothing but to be pointed at Torpor.

import * as e2b from "e2b";
import { resolve } from "./connection.ts";
import { Sandbox } from "./sandbox.ts";
import { Volume } from "./volume.ts";

/** E2B's Secret, on Torpor. */
export class Secret extends e2b.Secret {
  protected static override resolveOpts<T extends e2b.ConnectionOpts>(opts?: T): T {
    return resolve(super.resolveOpts(opts));
  }
}

/** E2B's SecretPaginator, on Torpor. */
export class SecretPaginator extends e2b.SecretPaginator {
  constructor(opts?: e2b.SecretListOpts) {
    super(resolve(opts));
  }
}

/** E2B's TemplateBase, on Torpor. */
export class TemplateBase extends e2b.TemplateBase {
  protected static override resolveOpts<T extends e2b.ConnectionOpts>(opts?: T): T {
    return resolve(super.resolveOpts(opts));
  }
}

/** Lets a class be called without `new`, and its static methods without the class, as E2B's Template can be. */
function callable(Class: typeof TemplateBase): typeof e2b.Template {
  return new Proxy(Class, {
    apply: (_class, _this, [options]) => new Class(options),
    get(_class, key, receiver) {
      const value = Reflect.get(Class, key, receiver);
      return typeof value === "function" ? value.bind(receiver) : value;
    },
  }) as unknown as typeof e2b.Template;
}

/** E2B's Template, on Torpor. */
export const Template: typeof e2b.Template = callable(TemplateBase);

/** The library's classes, bound to one server and key. */
export class E2B {
  readonly Sandbox: typeof Sandbox;
  readonly Volume: typeof Volume;
  readonly Secret: typeof Secret;
  readonly Template: typeof Template;

  constructor(opts?: e2b.E2BClientOpts) {
    const bound = { boundOpts: { ...opts } };
    this.Sandbox = Object.assign(class extends Sandbox {}, bound);
    this.Volume = Object.assign(class extends Volume {}, bound);
    this.Secret = Object.assign(class extends Secret {}, bound);
    this.Template = callable(Object.assign(class extends TemplateBase {}, bound));
  }
}
