import js from "@eslint/js";

const MARKUP = /^(innerHTML|outerHTML|insertAdjacentHTML|setHTMLUnsafe|srcdoc|write|writeln)$/;

export default [
  js.configs.recommended,
  {
    rules: {
      // tsc knows the browser's globals.
      "no-undef": "off",
      eqeqeq: "error",
      "no-console": "error",
      "no-eval": "error",
      "no-shadow": "error",
      "no-var": "error",
      "prefer-const": "error",
      "no-restricted-syntax": [
        "error",
        { selector: `MemberExpression[property.name=${MARKUP}]`, message: "Build nodes with h(), so that text stays text." },
      ],
    },
  },
];
