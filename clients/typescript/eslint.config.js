// `npm run lint` starts ESLint in the repository's root, so these paths are relative to that.

import js from "@eslint/js";
import reactHooks from "eslint-plugin-react-hooks";
import { defineConfig, globalIgnores } from "eslint/config";
import typescript from "typescript-eslint";

export default defineConfig(
  globalIgnores(["**/.venv", "**/dist", "**/gen", "**/*.js", "**/*.mjs"]),
  {
    files: ["**/*.{ts,tsx}"],
    extends: [js.configs.recommended, typescript.configs.strict, reactHooks.configs.flat.recommended],
  },
  {
    // The rules that need types run only here, because the examples' dependencies may not be installed.
    files: ["clients/typescript/src/**/*.ts", "clients/console/src/**/*.{ts,tsx}"],
    extends: [typescript.configs.recommendedTypeChecked],
    languageOptions: { parserOptions: { projectService: true } },
  },
  {
    // These rules know only React's own `useRef`, and so refuse any use of Preact's.
    files: ["clients/console/**/*.{ts,tsx}"],
    rules: { "react-hooks/immutability": "off", "react-hooks/refs": "off" },
  },
);
