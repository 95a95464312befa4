// The login form. The address stays as it is, so a shared link opens once the user is in.

import { logIn } from "../lib/api.js";
import { field, form } from "../lib/dialog.js";
import { h } from "../lib/dom.js";
import { redraw } from "../lib/route.js";

export const brand = () => h("div", { class: "brand" }, h("img", { src: "console/icon.svg", alt: "" }), "leveret");

export function login() {
  document.title = "Log in · leveret";
  const fields = [
    field({ name: "user", label: "User name", required: true, autocomplete: "username" }),
    field({ name: "password", label: "Password", type: "password", autocomplete: "current-password" }),
  ];
  const entry = form(fields, h("button", { class: "button primary" }, "Log in"), (values) =>
    logIn(values.text("user"), values.text("password")).then(redraw),
  );
  const help =
    "You need a user with the management, monitoring, policymaker or administrator tag. The user guest works only from the broker's own host.";
  return h(
    "main",
    { class: "login" },
    brand(),
    h("section", { class: "card" }, h("h1", {}, "Log in"), entry),
    h("p", {}, help),
  );
}
