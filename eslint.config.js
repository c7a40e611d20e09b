import js from "@eslint/js";
import { defineConfig, globalIgnores } from "eslint/config";
import globals from "globals";
import typescript from "typescript-eslint";

export default defineConfig(
  globalIgnores([".cache/", "bin/", "dist/", "internal/web/static/"]),
  js.configs.recommended,
  typescript.configs.recommended,
  { ignores: ["internal/web/**"], languageOptions: { globals: globals.node } },
  { files: ["internal/web/**"], languageOptions: { globals: globals.browser } },
);
