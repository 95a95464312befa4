// A broker on free ports and a Chromium that looks at it. LEVERET_BINARY and CHROMIUM choose the two programs.

import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, rmSync } from "node:fs";
import { dirname, join, resolve } from "node:path";
import { createInterface } from "node:readline";

import { chromium } from "playwright-core";

/** @import { Page } from "playwright-core" */

export const BINARY = resolve(process.env.LEVERET_BINARY ?? join(import.meta.dirname, "../../target/debug/leveret"));

/** @param {string[]} flags */
export async function startBroker(...flags) {
  const home = mkdtempSync(join(dirname(BINARY), "console-"));
  const usual = ["--data-dir", home, "--cores", "2", "--amqp", "0", "--http", "0", "--metrics", "off"];
  const child = spawn(BINARY, ["serve", ...usual, ...flags], { env: {}, stdio: ["ignore", "ignore", "pipe"] });
  const exited = once(child, "exit");
  /** @type {Record<string, string>} */
  const addresses = {};
  let log = "";
  for await (const line of createInterface(child.stderr)) {
    log += `\n${line}`;
    const [, address, protocol] = /listening on (\S+) for (\w+)/.exec(line) ?? [];
    addresses[protocol] = address;
    if (addresses.HTTP && addresses.AMQP) break;
  }
  if (!addresses.HTTP) throw new Error(`${BINARY} did not start:${log}`);
  child.stderr.resume();
  const url = `http://${addresses.HTTP}/`;
  return {
    url,
    amqp: `amqp://${addresses.AMQP}`,
    /** @type {(method: string, path: string[], body?: unknown) => Promise<any>} */
    async api(method, path, body) {
      const headers = { authorization: `Basic ${btoa("guest:guest")}` };
      const answer = await fetch(`${url}api/${path.map(encodeURIComponent).join("/")}`, {
        method,
        headers,
        body: JSON.stringify(body),
      });
      if (!answer.ok) throw new Error(`${method} ${path}: ${await answer.text()}`);
      return JSON.parse((await answer.text()) || "null");
    },
    async stop() {
      child.kill("SIGKILL");
      await exited;
      rmSync(home, { recursive: true, force: true });
    },
  };
}

export const startBrowser = () =>
  chromium.launch({
    executablePath: process.env.CHROMIUM ?? execFileSync("which", ["chromium"], { encoding: "utf8" }).trim(),
  });

/** @type {(page: Page, user?: string, password?: string) => Promise<void>} */
export const logIn = async (page, user = "guest", password = "guest") => {
  await page.getByLabel("User name").fill(user);
  await page.getByLabel("Password").fill(password);
  await page.keyboard.press("Enter");
};
