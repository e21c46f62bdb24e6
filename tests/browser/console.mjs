// Uses the console as an operator would: console.mjs BINARY CHROMIUM_FOLDER AWS_SECTION.

import assert from "node:assert/strict";
import { folder, launch } from "./rig.mjs";

const MARKUP = `<img src=x onerror="document.title='taken'">`;
const browser = await launch();

async function open(shell, ...flags) {
  const [server, page] = [shell.start(["console", ...flags]), await browser.newPage()];
  page.setDefaultTimeout(60000);
  page.on("pageerror", (error) => assert.fail(error));
  await page.goto(await server.line);
  return { page, server };
}

/** Tabs until the focus is on `locator`, and presses Enter. */
async function press(locator) {
  await locator.waitFor();
  for (let tabs = 0; !(await locator.evaluate((it) => it === document.activeElement)); tabs++) {
    assert(tabs < 60, `the keyboard cannot reach ${locator}`);
    await locator.page().keyboard.press("Tab");
  }
  await locator.page().keyboard.press("Enter");
}

const named = (within, name) => within.getByRole("button", { name, exact: true });

async function findsReadsAndRedrivesByKeyboard() {
  const shell = folder({ messaging: { retry: { maxAttempts: 1 } } });
  const { page, server } = await open(shell);
  await page.getByText("No queues yet").waitFor();

  const body = '{"id":12345678901234567890}';
  shell.run(["send", "orders", "--file", "-"], `${body}\nother\n`);
  shell.run([
    "listen",
    "orders",
    "--until-empty",
    "--",
    "sh",
    "-c",
    "grep -q id && exit 7; exit 8",
  ]);
  await press(page.getByRole("link", { name: "orders" }));
  await page.getByText("2 dead letters, from 2 causes").waitFor();
  const cause = page.locator(".cause", { hasText: "status: 7" });
  await press(cause.locator("> summary"));
  await press(cause.locator(".letter > summary"));
  assert.match(await cause.locator("pre.error").innerText(), /exit status: 7/);
  await cause.getByText('"id": 12345678901234567890').waitFor();

  const handled = shell.start(["listen", "orders", "--max", "1"]).line;
  await press(named(cause, "Redrive this one"));
  await press(named(page.getByRole("dialog"), "Redrive"));
  assert.equal(await handled, body);
  await page.getByText("1 dead letter, from 1 cause").waitFor();

  await page.locator(".cause > summary").click();
  await page.locator(".letter > summary").click();
  await named(page, "Delete this one").click();
  await named(page.getByRole("dialog"), "Delete").click();
  await page.getByText("No dead letters").waitFor();

  await named(page, "Send a test message").click();
  await page.getByLabel("Body").fill("ping");
  await page.getByLabel("Group").fill("g");
  await named(page, "Send").click();
  await page.getByRole("dialog").getByText("no ordered queue").waitFor();
  await page.getByLabel("Group").fill("");
  await named(page, "Send").click();
  assert.equal(await shell.start(["listen", "orders", "--max", "1"]).line, "ping");

  shell.run(["stream", "put", "clicks", "a", "--key", "k"]);
  shell.run(["stream", "listen", "clicks", "--group", "billing", "--until-empty"]);
  shell.run(["stream", "put", "clicks", "b", "--key", "k"]);
  await page.getByRole("link", { name: "Streams" }).click();
  await page.getByRole("row", { name: /billing.* \d+ s open/ }).waitFor();
  await page.getByRole("link", { name: "Outbox" }).click();
  await page.getByText("No outbox").waitFor();

  server.child.kill();
  await page.getByText("These counts are out of date").waitFor();
}

async function showsMarkupAsText() {
  const shell = folder({});
  const headers = { [MARKUP]: MARKUP, "x-cloudbridge-error-message": MARKUP };
  shell.run(["queue", "create", MARKUP]);
  const letter = JSON.stringify({ body: MARKUP, headers, group: MARKUP });
  shell.run(["dlq", "import", MARKUP, "--file", "-"], letter);
  const { page } = await open(shell, "--read-only");
  await page.getByRole("link", { name: MARKUP }).click();
  await page.locator(".cause > summary").click();
  await page.locator(".letter > summary").click();
  for (const place of ["h1", ".pattern", ".start", "pre.error", "pre:not(.error)", "dt", "dd"]) {
    await page.locator(place).getByText(MARKUP, { exact: true }).first().waitFor();
  }
  assert.equal(await page.locator("img").count(), 0);
  assert.equal(await page.getByRole("button", { name: /Redrive|Delete|Send/ }).count(), 0);
}

async function asksBeforeALookThatDelivers() {
  const shell = folder({ aws: JSON.parse(process.argv[4]) });
  shell.run(["queue", "create", "orders"]);
  shell.run(["dlq", "import", "orders", "--file", "-"], '{"body":"x"}');
  const { page } = await open(shell);
  await page.getByRole("link", { name: "orders", exact: true }).click();
  await page.getByText("counts as delivered once more").waitFor();
  // This look is the first delivery, so the page has made none.
  assert.equal(JSON.parse(shell.run(["queue", "peek", "orders-dlq", "--json"])).deliveries, 1);
  await named(page, "Look at them").click();
  await page.getByText("1 dead letter, from 1 cause").waitFor();
}

await findsReadsAndRedrivesByKeyboard();
await showsMarkupAsText();
await asksBeforeALookThatDelivers();
await browser.close();
process.exit();
