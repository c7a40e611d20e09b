// The parts of xterm.js that the dashboard uses. Its imports are left for the browser, which finds them in static/vendor.

declare module "*/xterm-6.0.0.min.js" {
  export class Terminal {
    constructor(options: { cursorBlink: boolean; fontFamily: string; fontSize: number; scrollback: number; theme: Record<string, string> });
    readonly cols: number;
    readonly rows: number;
    attachCustomKeyEventHandler(handles: (event: KeyboardEvent) => boolean): void;
    dispose(): void;
    focus(): void;
    loadAddon(addon: object): void;
    onBinary(listener: (bytes: string) => void): void;
    onData(listener: (text: string) => void): void;
    onResize(listener: () => void): void;
    open(parent: HTMLElement): void;
    write(data: string | Uint8Array, done?: () => void): void;
  }
}

declare module "*/xterm-addon-fit-0.11.0.min.js" {
  export class FitAddon {
    fit(): void;
  }
}
