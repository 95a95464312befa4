// The console in a real browser, against a real broker. Every name and body is markup.

import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { readFileSync } from "node:fs";
import { createServer } from "node:http";
import { after, test } from "node:test";

import { BINARY, logIn, startBroker, startBrowser } from "./rig.js";

/** @import { AddressInfo } from "node:net" */
/** @import { TestContext } from "node:test" */

const browser = await startBrowser();
after(() => browser.close());

const markup = (/** @type {string} */ name) => `${name}"'><img src=x onerror=alert(1) class=injected></b>&amp; /%?#+é`;
const [VHOST, EXCHANGE, QUEUE, DEAD, KEY, BODY, USER] = ["v", "x", "q", "dead", "key", "body", "u"].map(markup);

/**
 * A page with a broker of its own. The test fails on any error or warning in the browser's console that
 * is not `expected`, on any request that goes elsewhere, and on markup that has become an element.
 * @param {TestContext} t
 * @param {{ expected?: RegExp, flags?: string[] }} options
 */
async function open(t, { expected, flags = [] } = {}) {
  const [broker, context] = [await startBroker(...flags), await browser.newContext()];
  const page = await context.newPage();
  /** @type {string[]} */
  const faults = [];
  page.on("console", (message) => {
    if (["error", "warning"].includes(message.type()) && !expected?.test(message.text())) faults.push(message.text());
  });
  page.on("pageerror", (error) => faults.push(String(error.stack)));
  page.on("request", (request) => request.url().startsWith(broker.url) || faults.push(request.url()));
  await page.addInitScript(() => {
    const look = () => document.querySelector(".injected") && console.error("markup became an element");
    new MutationObserver(look).observe(document, { childList: true, subtree: true });
  });
  t.after(async () => {
    await context.close();
    await broker.stop();
    assert.deepEqual(faults, []);
  });
  await page.goto(broker.url);

  const [main, dialog] = [page.getByRole("main"), page.getByRole("dialog")];
  const user = {
    /** @param {string} text */
    sees: (text) => page.getByText(text).filter({ visible: true }).first().waitFor(),
    /** @param {string} name */
    async visits(name) {
      await page.getByRole("navigation", { name: "Sections" }).getByRole("link", { name }).click();
      await page.getByRole("heading", { name, level: 1 }).waitFor();
    },
    /** @param {string} name */
    follows: (name) => main.getByRole("link", { name, exact: true }).first().click(),
    /** @param {string} name */
    presses: (name) => main.getByRole("button", { name, exact: true }).last().click(),
    /**
     * Opens a dialog by its button, fills it in and submits it.
     * @param {string} button
     * @param {Record<string, string>} values By the names of the fields.
     */
    async does(button, values = {}) {
      await user.presses(button);
      for (const [name, value] of Object.entries(values)) {
        const control = dialog.locator(`[name="${name}"]`);
        await ((await control.evaluate((it) => it.matches("select")))
          ? control.selectOption(value)
          : control.fill(value));
      }
      await dialog.getByRole("button").last().click();
      await dialog.waitFor({ state: "detached" });
    },
  };
  return { broker, context, page, main, dialog, user };
}

test("a user declares, publishes, browses, redrives and purges", async (t) => {
  const { broker, page, main, dialog, user } = await open(t);
  const ready = async (/** @type {string} */ name) => (await broker.api("GET", ["queues", VHOST, name])).messages_ready;
  await logIn(page);
  await user.visits("Virtual hosts");
  await user.does("New virtual host", { name: VHOST, description: BODY });
  await user.visits("Queues");
  await user.sees("No queues yet");
  await user.does("New queue", { name: DEAD, vhost: VHOST });
  await user.sees("Message rates");
  await user.visits("Queues");
  const deadLetters = JSON.stringify({ "x-dead-letter-exchange": "", "x-dead-letter-routing-key": DEAD });
  await user.does("New queue", { name: QUEUE, vhost: VHOST, arguments: deadLetters });
  await user.sees("Message rates");

  await user.visits("Exchanges");
  await user.does("New exchange", { name: EXCHANGE, vhost: VHOST, type: "topic" });
  await user.does("Bind", { destination: QUEUE, key: KEY });
  await main.getByLabel("Routing key to try").fill(KEY);
  await user.presses("Try");
  await user.sees(`It would reach 1 queue: ${QUEUE}`);
  await main.locator(".stop.reached").waitFor();
  await user.does("Publish", { payload: BODY, headers: JSON.stringify({ [KEY]: BODY }) });

  await user.follows(QUEUE);
  await user.follows("Messages");
  await main.locator("summary").click();
  assert.equal(await main.locator("pre").textContent(), BODY);
  assert.equal(await ready(QUEUE), 1);

  await broker.api("POST", ["queues", VHOST, QUEUE, "get"], { count: 1, ackmode: "reject_requeue_false" });
  while ((await ready(DEAD)) === 0);
  await user.visits("Queues");
  await user.follows(DEAD);
  await user.follows("Messages");
  await main.locator("summary", { hasText: "rejected" }).click();
  await user.does("Redrive", { origin: QUEUE });
  await user.sees("Moved 1 message.");
  await user.sees("No messages");

  await user.visits("Queues");
  await user.follows(QUEUE);
  await user.follows("Messages");
  await main.locator("summary", { hasText: KEY }).waitFor();
  await user.presses("Purge");
  await page.keyboard.press("Enter");
  await dialog.waitFor({ state: "detached" });
  assert.equal(await ready(QUEUE), 1, "the question starts on Cancel");
  await user.does("Purge");
  await user.sees("No messages");
  await user.does("Delete");
  await user.sees("1 queue");
});

test("an administrator manages users, permissions, policies, shovels and definitions", async (t) => {
  const { broker, page, dialog, user } = await open(t);
  await logIn(page);
  await user.visits("Users");
  await user.does("New user", { name: USER, password: BODY, tags: "monitoring" });
  await user.sees(USER);
  await user.does("Edit", { tags: "management" });
  await user.visits("Permissions");
  await user.does("Set permissions", { user: USER, configure: "<img class=injected>" });
  await user.does("Set topic permissions", { user: USER, exchange: EXCHANGE });
  await user.sees(EXCHANGE);
  await user.visits("Policies");
  await user.does("New policy", {
    name: KEY,
    pattern: ".*",
    definition: JSON.stringify({ "dead-letter-exchange": DEAD }),
  });
  await user.sees(DEAD);
  await user.visits("Shovels");
  await user.does("New shovel", { name: KEY, "src-name": QUEUE, "dest-name": DEAD });
  await user.sees("running");
  await user.does("Delete");
  await user.sees("No shovels");

  await user.visits("Definitions");
  const [download] = await Promise.all([page.waitForEvent("download"), user.presses("Download")]);
  await broker.api("DELETE", ["queues", "/", QUEUE]);
  const [chooser] = await Promise.all([page.waitForEvent("filechooser"), user.presses("Choose a file")]);
  await chooser.setFiles({
    name: "all.json",
    mimeType: "application/json",
    buffer: readFileSync(await download.path()),
  });
  await user.sees(`add queue '${QUEUE}'`);
  await dialog.getByRole("button", { name: "Import" }).click();
  await user.sees("The definitions are imported.");

  await page.getByLabel("Log out").click();
  await page.goto(`${broker.url}#/queues/%2F/${encodeURIComponent(QUEUE)}?tab=bindings`);
  await logIn(page, USER, BODY);
  await user.sees("From exchange");
  assert.equal(await page.getByRole("link", { name: "Users" }).count(), 0);
});

test("connections, channels and consumers lead to each other", async (t) => {
  const { broker, page, main, user } = await open(t);
  const load = spawn(BINARY, ["perf", "--uri", broker.amqp, "--rate", "20", "--confirms", "1", "--duration", "600"], {
    stdio: "ignore",
  });
  t.after(() => load.kill("SIGKILL"));
  await logIn(page);
  await main.locator("figure", { hasText: /Confirm latency\s*Median\d/ }).waitFor();
  await user.visits("Queues");
  await main.getByRole("link", { name: /^perf\./ }).click();
  await user.follows("Consumers");
  await main.getByRole("link", { name: /\(1\)$/ }).click();
  await user.sees("Unconfirmed");
  await main.getByRole("link", { name: /->.*\d$/ }).click();
  await user.sees("Heartbeat");
  await user.visits("Channels");
  await user.sees("confirms");
  await user.visits("Connections");
  await user.sees("running");
});

test("the keyboard searches, and the address holds the search, the order and the page", async (t) => {
  const { broker, page, main, user } = await open(t);
  const queues = Array.from({ length: 120 }, (_, at) => ({ vhost: "/", name: `q${1000 + at}` }));
  await broker.api("POST", ["definitions"], { queues });
  await logIn(page);
  await user.sees("No alarms");
  await page.keyboard.type("gq");
  await user.sees("1–50 of 120 queues");
  await page.keyboard.type("/q10");
  await user.sees("1–50 of 100 queues");
  await user.follows("Name");
  await main.locator("[aria-sort=ascending] a").click();
  await main.locator("[aria-sort=descending]").waitFor();
  await user.follows("Next");
  await page.reload();
  await user.sees("51–100 of 100 queues");
  await page.keyboard.type("tjj\n");
  await page.getByRole("heading", { name: "q1048" }).waitFor();
  assert.equal(await page.evaluate(() => getComputedStyle(document.body).colorScheme), "dark");
});

test("failures say what is wrong", async (t) => {
  const { broker, page, user } = await open(t, {
    expected: /^Failed to load resource/,
    flags: ["--disk-free-limit", "1000PiB"],
  });
  await logIn(page, "guest", "wrong");
  await user.sees("That user name or password is wrong.");
  await logIn(page);
  await user.sees("Publishers are blocked");
  await page.goto(`${broker.url}#/queues/%2F/%E0%A4%A`);
  await user.sees("Not found");
  await page.goto(`${broker.url}#/queues/%2F/..`);
  await user.sees("A browser cannot address");
  await user.visits("Queues");
  await broker.api("PUT", ["users", "guest"], { password: "new" });
  await logIn(page, "guest", "new");
  await user.sees("No queues yet");
  await broker.stop();
  await user.sees("The broker does not answer.");
});

test("every node of a cluster and every replica of a queue is shown", async (t) => {
  const { broker, page, main, user } = await open(t);
  await broker.api("PUT", ["queues", "/", "q"], {});
  const [[node], queue] = [await broker.api("GET", ["nodes"]), await broker.api("GET", ["queues", "/", "q"])];
  const replicas = { leader: "a", members: ["a", "b", "c"], online: ["a", "b"], replica_lag: { b: 0, c: 1234 } };
  await page.route("**/api/nodes", (route) => route.fulfill({ json: [node, { name: "c", running: false }] }));
  await page.route("**/api/queues/*/q", (route) => route.fulfill({ json: { ...queue, ...replicas } }));
  await logIn(page);
  await user.sees("c is down.");
  await user.visits("Queues");
  await user.follows("q");
  await user.sees("2 of 3 online");
  await main.getByRole("row", { name: "c follower offline 1,234" }).waitFor();
});

test("another site's page cannot act for a user who is logged in", async (t) => {
  const { broker, context, page, user } = await open(t);
  await logIn(page);
  await user.sees("No alarms");
  const site = createServer((_, response) => response.end("another site")).listen(0, "127.0.0.1");
  t.after(() => site.close());
  await once(site, "listening");
  const other = await context.newPage();
  await other.goto(`http://127.0.0.1:${/** @type {AddressInfo} */ (site.address()).port}/`);
  const body = JSON.stringify({ queues: [{ vhost: "/", name: "planted" }] });
  const post = (/** @type {string[]} */ [url, body]) =>
    fetch(url, { method: "POST", mode: "no-cors", credentials: "include", body }).then(
      () => {},
      () => {},
    );
  await other.evaluate(post, [`${broker.url}api/definitions`, body]);
  assert.deepEqual([await broker.api("GET", ["queues"]), await context.cookies()], [[], []]);
});
