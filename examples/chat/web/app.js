import { $, element, getJSON, request, showingErrors } from "./dom.js";
import { argumentsOf, renderEntry } from "./entries.js";
import { renderTree, showPreview, upload } from "./workspace.js";

// open is the conversation on show. An answer for any other is dropped.
let open;
// editing is the entry that the composer will replace, if any.
let editing;

const placeholders = {
  "": "Ask anything",
  run_python: "print(6 * 7)",
  shell: "ls -l",
  preview: "python3 -m http.server 8000",
};

const pathOf = (id) => "/conversations/" + encodeURIComponent(id);
const post = (path, body) => request(path, { method: "POST", body: JSON.stringify(body) });
const distanceFromEnd = (box) => box.scrollHeight - box.scrollTop - box.clientHeight;

function scrollToEnd(box) {
  box.scrollTop = box.scrollHeight;
}

function showView(view) {
  document.body.dataset.view = view;
}

function setHidden(hidden, ...ids) {
  for (const id of ids) $(id).hidden = hidden;
}

function clear(...ids) {
  for (const id of ids) $(id).replaceChildren();
}

function openConversation() {
  if (!location.hash) history.replaceState(null, "", "#" + crypto.randomUUID());
  const id = location.hash.slice(1);
  open = { id, base: pathOf(id), revision: 0, shown: new Map(), busy: false, loaded: false };
  showView("chat");
  clear("entries", "files", "alert");
  setHidden(false, "composer", "delete", "choose");
  edit();
  showPreview(open.base);
  refresh();
}

// Refreshes run one after another, so that an older answer never follows a newer one.
let refreshing = Promise.resolve();

function refresh() {
  const c = open;
  refreshing = refreshing.then(() => update(c)).catch((error) => showRefreshError(c, error));
  return refreshing;
}

function showRefreshError(c, error) {
  if (c !== open) return;
  $("alert").textContent = error.message;
  c.failed = true;
  if (error.status === 410) showDeleted();
}

async function update(c) {
  const { conversation, changed, ids } = await getJSON(`${c.base}/history?since=${c.revision}`);
  if (c !== open) return;
  if (c.failed) $("alert").textContent = "";
  const wasAtEnd = distanceFromEnd($("entries")) < 80;
  for (const [id, article] of c.shown) {
    if (ids.includes(id)) continue;
    c.shown.delete(id);
    article.remove();
    await showPreview(c.base); // a rewind may have taken its server away
  }
  for (const entry of changed) {
    showEntry(c, entry, wasAtEnd);
    if (entry.result?.link && c.loaded) await showPreview(c.base, argumentsOf(entry).port);
  }
  if (wasAtEnd && changed.length) scrollToEnd($("entries"));

  const workHasEnded = !conversation.busy && (c.busy || changed.length > 0);
  const filesMayHaveChanged = workHasEnded || !c.loaded;
  const listMayHaveChanged = filesMayHaveChanged || c.busy !== conversation.busy;
  Object.assign(c, { revision: conversation.revision, busy: conversation.busy, loaded: true, failed: false });
  $("title").textContent = conversation.title || "New conversation";
  const tree = filesMayHaveChanged ? await getJSON(`${c.base}/tree`) : null;
  if (c !== open) return;
  if (tree) renderTree(c.base, tree);
  showBusy(c.busy);
  if (listMayHaveChanged) await updateList();
}

// showEntry adds or replaces an entry. With followEnd, the log stays at its end as the entry's pictures load.
function showEntry(c, entry, followEnd) {
  const old = c.shown.get(entry.id);
  const liveOutput = entry.result ? null : old?.querySelector(".output");
  if (liveOutput) { // it is updated in place, so that it can be read meanwhile
    const wasAtEnd = distanceFromEnd(liveOutput) < 20;
    liveOutput.textContent = entry.text;
    if (wasAtEnd) scrollToEnd(liveOutput);
    return;
  }
  const article = renderEntry(entry, actions);
  if (old) {
    old.replaceWith(article);
  } else {
    $("entries").append(article);
  }
  c.shown.set(entry.id, article);
  for (const output of article.querySelectorAll(".output")) scrollToEnd(output);
  if (!followEnd) return;
  for (const embedded of article.querySelectorAll("img, iframe")) {
    embedded.addEventListener("load", () => scrollToEnd($("entries")));
  }
}

function showBusy(busy) {
  if (!busy && document.activeElement === $("stop")) $("text").focus();
  $("entries").ariaBusy = busy;
  $("stop").hidden = !busy;
  $("send").hidden = busy;
}

function showDeleted() {
  $("title").textContent = "Deleted conversation";
  clear("entries", "files");
  setHidden(true, "composer", "delete", "choose", "preview-pane");
}

// The list is drawn again only when it has changed, or the focus would be lost.
let shownList;

async function updateList() {
  const state = await getJSON("/conversations");
  const list = JSON.stringify([open.id, state.conversations]);
  if (list !== shownList) {
    shownList = list;
    $("conversations").replaceChildren(...state.conversations.map(renderListItem));
  }
  $("use").textContent = `${state.running} of ${state.max_running} sandboxes running`;
  $("minutes").textContent = `${state.minutes_used} min in the last day`;
  Object.assign($("running"), { max: state.max_running, value: state.running });
  const offersModel = $("tool").options[0].value === "";
  if (state.has_model && !offersModel) {
    $("tool").prepend(element("option", { value: "" }, "Ask the model"));
    $("tool").value = "";
    edit(editing);
  }
}

function renderListItem({ id, title, busy }) {
  const link = { href: "#" + id, className: busy ? "busy" : "", ariaCurrent: id === open.id ? "page" : null };
  return element("li", {}, element("a", link, title || "Untitled"));
}

function showTool() {
  const tool = $("tool").value;
  $("port-label").hidden = tool !== "preview";
  $("port").disabled = tool !== "preview";
  $("text").placeholder = placeholders[tool];
  $("text").classList.toggle("code", tool !== "");
}

// edit with no entry goes back to writing a new message.
function edit(entry) {
  editing = entry;
  setHidden(!entry, "editing", "cancel", "branch");
  $("send").textContent = entry ? "Rewind" : "Send";
  const draft = entry ?? JSON.parse(sessionStorage.getItem(open.id));
  $("text").value = draft?.text ?? "";
  if (draft) $("tool").value = draft.tool ?? "";
  if (entry?.tool === "preview") $("port").value = argumentsOf(entry).port;
  showTool();
  $("text").focus();
}

function saveDraft() {
  if (editing) return;
  sessionStorage.setItem(open.id, JSON.stringify({ text: $("text").value, tool: $("tool").value }));
}

const send = showingErrors(async (branch) => {
  const c = open;
  if (!$("text").value.trim() || c.sending) return;
  const message = {
    text: $("text").value,
    tool: $("tool").value,
    port: Number($("port").value),
    edits: editing?.id,
    branch,
  };
  c.sending = true;
  const response = await post(`${c.base}/messages`, message).finally(() => {
    c.sending = false;
  });
  const id = await response.json();
  if (!editing) sessionStorage.removeItem(c.id);
  if (c !== open) return;
  edit();
  c.busy = true;
  showBusy(true);
  scrollToEnd($("entries"));
  if (id !== c.id) { // it has branched
    location.hash = id;
    return;
  }
  await refresh();
  await updateList();
});

const actions = {
  edit,
  recover: showingErrors(() => post(`${open.base}/recover`).then(refresh)),
  preview: showingErrors(async (port) => {
    await showPreview(open.base, port);
    showView("workspace");
  }),
};

$("composer").onsubmit = (event) => {
  event.preventDefault();
  send(false);
};
$("composer").oninput = saveDraft;
$("branch").onclick = () => send(true);
$("cancel").onclick = () => edit();
$("stop").onclick = showingErrors(() => post(`${open.base}/stop`));
$("tool").onchange = showTool;
$("new").onclick = () => {
  location.hash = crypto.randomUUID();
};
$("choose").onclick = () => $("upload").click();
$("upload").onchange = showingErrors(async () => {
  try {
    await upload(open.base, [...$("upload").files]);
  } finally {
    $("upload").value = "";
  }
  await refresh();
});
$("text").onkeydown = (event) => {
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) $("composer").requestSubmit();
  if (event.key === "Escape" && editing) edit();
};
$("delete").onclick = showingErrors(async () => {
  if (!confirm("Delete this conversation, with its files?")) return;
  $("alert").textContent = "Deleting…";
  await request(open.base, { method: "DELETE" });
  $("new").click();
});
$("conversations").onclick = (event) => {
  if (event.target.href) showView("chat");
};
for (const button of $("views").children) {
  button.onclick = () => showView(button.dataset.view);
}

addEventListener("hashchange", openConversation);
openConversation();
setInterval(() => {
  if (!document.hidden) updateList().catch(() => {}); // refresh reports an outage
}, 5000);

// A busy conversation is refreshed five times a second, and an idle one every two seconds while it is in view.
for (let tick = 0; ; tick++) {
  await new Promise((resolve) => setTimeout(resolve, 200));
  const idleRefreshIsDue = tick % 10 === 0 && !document.hidden;
  if (open.busy || idleRefreshIsDue) await refresh();
}
