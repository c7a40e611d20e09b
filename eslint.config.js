import js from "@eslint/js";
import { defineConfig, globalIgnores } from "eslint/config";
import globals from "globals";
import typescript from "typescript-eslint";

export default defineConfig(
  globalIgnores([".cache/", ".venv/", "bin/", "**/dist/", "internal/web/dashboard/static/"]),
  js.configs.recommended,
  typescript.configs.recommended,
  { ignores: ["internal/web/dashboard/**"], languageOptions: { globals: globals.node } },
  { files: ["internal/web/dashboard/**"], languageOptions: { globals: globals.browser } },
);
