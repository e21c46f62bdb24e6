// Starts headless Chromium, and `cloudbridge` in temporary folders.

import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, readdirSync, rmSync, writeFileSync } from "node:fs";
import { createRequire } from "node:module";
import { tmpdir } from "node:os";
import { join, resolve } from "node:path";
import { createInterface } from "node:readline";

const [binary, testbed] = process.argv.slice(2, 4).map((path) => resolve(path));
const home = mkdtempSync(join(tmpdir(), "cloudbridge-browser-"));
const children = [];

/** Debian's packages are only unpacked, so Chromium is told where their libraries and fonts are. */
export function launch() {
  const folders = ["lib", "usr/lib"].flatMap((top) =>
    ["x86_64", "aarch64"].map((machine) => join(testbed, top, `${machine}-linux-gnu`)),
  );
  const fonts = join(home, "fonts.conf");
  const alias = (name, family) =>
    `<alias><family>${name}</family><prefer><family>${family}</family></prefer></alias>`;
  const aliases = alias("system-ui", "DejaVu Sans") + alias("sans-serif", "DejaVu Sans");
  const places = `<dir>${testbed}/usr/share/fonts</dir><cachedir>${home}</cachedir>`;
  writeFileSync(fonts, `<fontconfig>${places}${aliases}</fontconfig>`);
  const libraries = folders.flatMap((folder) => [folder, join(folder, "pulseaudio")]).join(":");
  return createRequire(join(testbed, "any.js"))("playwright-core").chromium.launch({
    executablePath: join(testbed, "usr/lib/chromium/chromium"),
    args: ["--disable-gpu", "--disable-quic"],
    env: { HOME: home, LD_LIBRARY_PATH: libraries, FONTCONFIG_FILE: fonts },
  });
}

export function folder(cloud) {
  const cwd = mkdtempSync(join(home, `${readdirSync(home).length}-`));
  const options = { cwd, env: { PATH: process.env.PATH, AWS_EC2_METADATA_DISABLED: "true" } };
  writeFileSync(join(cwd, "cloudbridge.yaml"), JSON.stringify({ cloud }));
  return {
    cwd,
    run: (words, input) =>
      execFileSync(binary, ["-q", ...words], { ...options, input, stdio: "pipe" }).toString(),
    /** Gives the process, and the first line that it prints. */
    start(words) {
      const child = spawn(binary, ["-q", ...words], {
        ...options,
        stdio: ["ignore", "pipe", "inherit"],
      });
      children.push(child);
      return { child, line: once(createInterface(child.stdout), "line").then(([line]) => line) };
    },
  };
}

process.on("exit", () => {
  for (const child of children) child.kill("SIGKILL");
  rmSync(home, { recursive: true, force: true, maxRetries: 5 });
});
