import { $, element, getJSON, request, telling } from "./dom.js";
import { argumentsOf, renderEntry } from "./entries.js";
import { renderTree, showPreview, upload } from "./workspace.js";

// open is the conversation on show. An answer for any other is dropped.
let open;
let editing;

const placeholders = { "": "Ask anything", python: "print(6 * 7)", shell: "ls -l", preview: "python3 -m http.server 8000" };
const pathOf = (id) => "/conversations/" + encodeURIComponent(id);
const post = (path, body) => request(path, { method: "POST", body: JSON.stringify(body) });

function openConversation() {
  if (!location.hash) history.replaceState(null, "", "#" + crypto.randomUUID());
  const id = location.hash.slice(1);
  open = { id, base: pathOf(id), revision: 0, shown: new Map(), busy: false, loaded: false };
  document.body.dataset.view = "chat";
  for (const part of ["entries", "files", "alert"]) $(part).replaceChildren();
  $("composer").hidden = $("delete").hidden = $("choose").hidden = false;
  edit();
  showPreview(open.base);
  refresh();
}

// Refreshes take turns, so that an older answer never follows a newer one.
let refreshing = Promise.resolve();
function refresh() {
  const conversation = open;
  return (refreshing = refreshing.then(() => update(conversation)).catch((error) => {
    if (conversation !== open) return;
    $("alert").textContent = error.message;
    conversation.failed = true;
    if (error.status === 410) showDeleted();
  }));
}

async function update(c) {
  const { conversation, changed, ids } = await getJSON(`${c.base}/history?since=${c.revision}`);
  if (c !== open) return;
  if (c.failed) $("alert").textContent = "";
  const log = $("entries");
  const atEnd = log.scrollHeight - log.scrollTop - log.clientHeight < 80;
  for (const [id, shown] of c.shown) {
    if (ids.includes(id)) continue;
    c.shown.delete(id);
    shown.remove();
    await showPreview(c.base); // a rewind may have taken its server away
  }
  for (const entry of changed) {
    const streaming = !entry.result && c.shown.get(entry.id)?.querySelector(".output");
    if (streaming) { // in place, so that it can be read meanwhile
      const following = streaming.scrollHeight - streaming.scrollTop - streaming.clientHeight < 20;
      streaming.textContent = entry.text;
      if (following) streaming.scrollTop = streaming.scrollHeight;
      continue;
    }
    const article = renderEntry(entry, actions);
    c.shown.has(entry.id) ? c.shown.get(entry.id).replaceWith(article) : log.append(article);
    c.shown.set(entry.id, article);
    for (const output of article.querySelectorAll(".output")) output.scrollTop = output.scrollHeight;
    for (const late of article.querySelectorAll("img, iframe")) late.addEventListener("load", () => atEnd && (log.scrollTop = log.scrollHeight));
    if (entry.result?.link && c.loaded) await showPreview(c.base, argumentsOf(entry).port);
  }
  if (atEnd && changed.length) log.scrollTop = log.scrollHeight;
  const settled = !conversation.busy && (c.busy || changed.length > 0) || !c.loaded;
  const listChanged = settled || c.busy !== conversation.busy;
  Object.assign(c, { revision: conversation.revision, busy: conversation.busy, loaded: true, failed: false });
  $("title").textContent = conversation.title || "New conversation";
  const tree = settled && await getJSON(`${c.base}/tree`);
  if (c !== open) return;
  if (tree) renderTree(c.base, tree);
  showBusy(c.busy);
  if (listChanged) await updateList();
}

function showBusy(busy) {
  if (!busy && document.activeElement === $("stop")) $("text").focus();
  $("entries").ariaBusy = busy;
  $("stop").hidden = !busy;
  $("send").hidden = busy;
}

function showDeleted() {
  $("title").textContent = "Deleted conversation";
  for (const part of ["entries", "files"]) $(part).replaceChildren();
  $("composer").hidden = $("delete").hidden = $("choose").hidden = $("preview-pane").hidden = true;
}

let listed;
async function updateList() {
  const state = await getJSON("/conversations");
  const listing = JSON.stringify([open.id, state.conversations]);
  if (listing !== listed) { // or the focus would be lost
    listed = listing;
    $("conversations").replaceChildren(...state.conversations.map(({ id, title, busy }) => element("li", {},
      element("a", { href: "#" + id, className: busy ? "busy" : "", ariaCurrent: id === open.id ? "page" : null }, title || "Untitled"))));
  }
  $("use").textContent = `${state.running} of ${state.max_running} sandboxes running`;
  $("minutes").textContent = `${state.minutes_used} min in the last day`;
  Object.assign($("running"), { max: state.max_running, value: state.running });
  if (state.has_model && $("tool").options[0].value !== "") {
    $("tool").prepend(element("option", { value: "" }, "Ask the model"));
    $("tool").value = "";
    edit(editing);
  }
}

function showTool() {
  $("port-label").hidden = $("port").disabled = $("tool").value !== "preview";
  $("text").placeholder = placeholders[$("tool").value];
  $("text").classList.toggle("code", $("tool").value !== "");
}

// edit with no entry goes back to writing a new message.
function edit(entry) {
  editing = entry;
  $("editing").hidden = $("cancel").hidden = $("branch").hidden = !entry;
  $("send").textContent = entry ? "Rewind" : "Send";
  const draft = entry ?? JSON.parse(sessionStorage.getItem(open.id));
  $("text").value = draft?.text ?? "";
  if (draft) $("tool").value = draft.tool ?? "";
  if (entry?.tool === "preview") $("port").value = argumentsOf(entry).port;
  showTool();
  $("text").focus();
}

const send = telling(async (branch) => {
  const c = open;
  if (!$("text").value.trim() || c.sending) return;
  const message = { text: $("text").value, tool: $("tool").value, port: Number($("port").value), edits: editing?.id, branch };
  c.sending = true;
  const response = await post(`${c.base}/messages`, message).finally(() => (c.sending = false));
  const id = await response.json();
  if (!editing) sessionStorage.removeItem(c.id);
  if (c !== open) return;
  edit();
  showBusy((c.busy = true));
  $("entries").scrollTop = $("entries").scrollHeight;
  id === c.id ? await refresh().then(updateList) : (location.hash = id);
});

const actions = {
  edit,
  recover: telling(() => post(`${open.base}/recover`).then(refresh)),
  preview: telling((port) => showPreview(open.base, port).then(() => (document.body.dataset.view = "workspace"))),
};

$("composer").onsubmit = (event) => { event.preventDefault(); send(false); };
$("branch").onclick = () => send(true);
$("cancel").onclick = () => edit();
$("stop").onclick = telling(() => post(`${open.base}/stop`));
$("tool").onchange = showTool;
$("composer").oninput = () => editing || sessionStorage.setItem(open.id, JSON.stringify({ text: $("text").value, tool: $("tool").value }));
$("new").onclick = () => (location.hash = crypto.randomUUID());
$("choose").onclick = () => $("upload").click();
$("upload").onchange = telling(() => upload(open.base, [...$("upload").files]).finally(() => ($("upload").value = "")).then(refresh));
$("text").onkeydown = (event) => {
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) $("composer").requestSubmit();
  if (event.key === "Escape" && editing) edit();
};
$("delete").onclick = telling(async () => {
  if (!confirm("Delete this conversation, with its files?")) return;
  $("alert").textContent = "Deleting…";
  await request(open.base, { method: "DELETE" });
  $("new").click();
});
$("conversations").onclick = (event) => event.target.href && (document.body.dataset.view = "chat");
for (const button of $("views").children) button.onclick = () => (document.body.dataset.view = button.dataset.view);

addEventListener("hashchange", openConversation);
openConversation();
setInterval(() => document.hidden || updateList().catch(() => {}), 5000); // refresh tells of an outage
for (let idle = 0; ; idle++) {
  await new Promise((resolve) => setTimeout(resolve, 200));
  if (open.busy || (idle % 10 === 0 && !document.hidden)) await refresh();
}
