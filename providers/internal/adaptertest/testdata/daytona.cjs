const assert = require("node:assert/strict");
const { Daytona, DaytonaNotFoundError } = require("@daytonaio/sdk");

const [apiUrl, apiKey] = process.argv.slice(2);
assert.match(apiUrl, /^http:\/\/127\.0\.0\.1:/);

async function main() {
  const client = new Daytona({ apiKey, apiUrl, target: "us", useDeprecatedPolling: true });
  const sandbox = await client.create({ labels: { a: "b c" }, envVars: { A: "1" } });
  const listed = [];
  for await (const s of client.list({ labels: { a: "b c" } })) listed.push(s.id);
  assert.deepEqual(listed, [sandbox.id]);

  const ran = await sandbox.process.executeCommand("echo $A; exit 3");
  assert.deepEqual([ran.result, ran.exitCode], ["1\n", 3]);
  await sandbox.process.createSession("s");
  const { cmdId } = await sandbox.process.executeSessionCommand("s", { command: "echo out; echo err >&2", runAsync: true });
  const logs = ["", ""];
  await sandbox.process.getSessionCommandLogs("s", cmdId, (text) => (logs[0] += text), (text) => (logs[1] += text));
  assert.deepEqual(logs, ["out\n", "err\n"]);
  await sandbox.process.deleteSession("s");
  await sandbox.fs.uploadFile(Buffer.from("hello"), "dir/a b.txt");
  assert.deepEqual((await sandbox.fs.listFiles("dir")).map((f) => [f.name, f.size]), [["a b.txt", 5]]);

  await sandbox.stop();
  assert.equal((await client.get(sandbox.id)).state, "stopped");
  await sandbox.start();
  assert.equal(String(await sandbox.fs.downloadFile("dir/a b.txt")), "hello");

  await sandbox.delete(60, true);
  await assert.rejects(client.get(sandbox.id), DaytonaNotFoundError);
  await client[Symbol.asyncDispose]();
  console.log("all steps passed");
}

main();
