// ESLint's rules for the dashboard. Unknown names are left to tsc, which knows the browser's.
module.exports = [
  require("@eslint/js").configs.recommended,
  {
    rules: {
      "no-undef": "off",
      eqeqeq: "error",
      "prefer-const": "error",
      "no-restricted-properties": [
        "error",
        ...["innerHTML", "outerHTML", "insertAdjacentHTML"].map((property) => ({
          property,
          message: "Users' text must stay text: build nodes with dom.js.",
        })),
      ],
    },
  },
];
