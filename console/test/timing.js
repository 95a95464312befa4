// Times the queue list at 10,000 queues and a page of messages at offset five million. Use a release build.

import { spawn } from "node:child_process";
import { setTimeout as sleep } from "node:timers/promises";

import { BINARY, logIn, startBroker, startBrowser } from "./rig.js";

const [QUEUES, OFFSET, RUNS] = [10_000, 5_000_000, 7];

/** @type {(what: string, run: (round: number) => Promise<unknown>, prepare?: () => Promise<unknown>) => Promise<void>} */
const time = async (what, run, prepare) => {
  const taken = [];
  for (let round = 0; round < RUNS; round++) {
    await prepare?.();
    const began = performance.now();
    await run(round);
    taken.push(Math.round(performance.now() - began));
  }
  taken.sort((a, b) => a - b);
  console.log(`${what}: median ${taken[(RUNS - 1) / 2]} ms, slowest ${taken.at(-1)} ms`);
};

const [broker, browser] = [await startBroker(), await startBrowser()];
// It is stopped while it is still filling, which leaves its queue behind.
const fill = spawn(BINARY, ["perf", "backlog", "--uri", broker.amqp, "--messages", String(10 * OFFSET)], {
  stdio: "ignore",
});
try {
  /** @type {Queue | undefined} */
  let backlog;
  while (!backlog || backlog.messages < OFFSET * 1.02) {
    if (fill.exitCode !== null) throw new Error("leveret perf could not fill the queue");
    await sleep(100);
    [backlog] = await broker.api("GET", ["queues"]);
  }
  fill.kill("SIGKILL");
  const queues = Array.from({ length: QUEUES - 1 }, (_, at) => ({ vhost: "/", name: `queue-${at}` }));
  await broker.api("POST", ["definitions"], { queues });

  const page = await browser.newPage();
  await page.goto(broker.url);
  await logIn(page);
  await page.getByText("Message rates").waitFor();
  /** @type {(hash: string) => Promise<void>} */
  const visit = async (hash) => {
    await page.goto("about:blank");
    await page.goto(broker.url + hash);
    await page.waitForFunction(() => document.querySelector(".pager"));
  };
  await time("queue list, with loading the console", () => visit("#/queues"));
  /** @type {(hash: string, text: string) => Promise<void>} */
  const follow = (hash, text) =>
    page.evaluate(
      async ([hash, text]) => {
        location.hash = hash;
        while (!document.querySelector("main")?.textContent?.includes(text)) await new Promise(requestAnimationFrame);
      },
      [hash, text],
    );
  const leave = () => follow("#/definitions", "Save a file");
  await time("queue list, from another page", () => follow("#/queues", "of 10,000"), leave);
  await time("the same, sorted", () => follow("#/queues?sort=messages_ready&reverse=true", "of 10,000"), leave);
  await time("the same, searched", () => follow("#/queues?search=queue-77", "of 111"), leave);

  // Each round reads messages that no other has.
  const path = `queues/%2F/${backlog.name}`;
  await time("20 messages at offset five million, by the API", async (round) => {
    const headers = { authorization: `Basic ${btoa("guest:guest")}` };
    const answer = await fetch(`${broker.url}api/${path}/messages?offset=${OFFSET + round * 10_000}`, { headers });
    if ((await answer.json()).length !== 20) throw new Error("the page is short");
  });
  await visit(`#/${path}?tab=messages`);
  await time("the same, until it is on the console's page", (round) => {
    const offset = OFFSET + 5000 + round * 10_000;
    return follow(`#/${path}?tab=messages&offset=${offset}`, offset.toLocaleString("en"));
  });
} finally {
  fill.kill("SIGKILL");
  await browser.close();
  await broker.stop();
}
