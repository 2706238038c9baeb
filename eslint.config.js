import js from "@eslint/js";
import globals from "globals";

const MARKUP = ["innerHTML", "outerHTML", "insertAdjacentHTML"];

export default [
  { ignores: ["*", "!tensorboard_plugin", "**/vendor"] },
  js.configs.recommended,
  {
    languageOptions: { globals: globals.browser },
    rules: {
      eqeqeq: "error",
      "prefer-const": "error",
      "no-restricted-globals": [
        "error",
        ...["parent", "top", "frameElement"].map((name) => ({ name, message: "Use host.js." })),
      ],
      "no-restricted-properties": [
        "error",
        ...MARKUP.map((property) => ({ property, message: "Names are text, never markup." })),
      ],
    },
  },
  { files: ["**/host.js"], rules: { "no-restricted-globals": "off" } },
];
