const assert = require("node:assert/strict");
const { Sandbox } = require("e2b");

const [url, apiKey] = process.argv.slice(2);
assert.match(url, /^http:\/\/127\.0\.0\.1:/);
Object.assign(process.env, { E2B_API_URL: url, E2B_SANDBOX_URL: url, E2B_API_KEY: apiKey });

async function main() {
  const metadata = { "a b": "x=1&y+%" };
  let sandbox = await Sandbox.create({ metadata, envs: { A: "1" } });
  const id = sandbox.sandboxId;
  const listed = await Sandbox.list({ query: { metadata } }).nextItems();
  assert.deepEqual(listed.map((s) => s.sandboxId), [id]);

  const ran = await sandbox.commands.run("echo $A; echo err >&2");
  assert.deepEqual([ran.stdout, ran.stderr], ["1\n", "err\n"]);
  await assert.rejects(sandbox.commands.run("exit 3"), { exitCode: 3 });
  await sandbox.files.write("dir/a b.txt", "hello");
  assert.deepEqual((await sandbox.files.list("dir")).map((f) => [f.name, f.size]), [["a b.txt", 5]]);

  await sandbox.pause();
  assert.equal((await Sandbox.getInfo(id)).state, "paused");
  sandbox = await Sandbox.connect(id);
  assert.equal(await sandbox.files.read("dir/a b.txt"), "hello");

  await sandbox.kill();
  await assert.rejects(Sandbox.getInfo(id), /not found/i);
  console.log("all steps passed");
}

main();
