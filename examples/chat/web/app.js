import { beginEdit, clear, compose, endEdit, offerModel, showTool } from "./composer.js";
import { $, ask, element, getJSON, post, request, showView, showingErrors } from "./dom.js";
import { Log } from "./log.js";
import { hidePreview, renderFiles, showPreview, upload } from "./workspace.js";

// open is the conversation on show. An answer for any other is dropped.
let open;

const actions = {
  edit: beginEdit,
  preview: (port) => showPreview(open.base, port),
  post: async (name) => {
    await post(`${open.base}/${name}`);
    await refresh();
  },
};

function openConversation() {
  if (!location.hash) history.replaceState(null, "", "#" + crypto.randomUUID());
  const id = location.hash.slice(1);
  open = { id, base: "/conversations/" + encodeURIComponent(id), revision: 0, log: new Log(actions), filesAt: 0 };
  $("alert").textContent = "";
  document.body.classList.remove("deleted");
  showView("chat");
  endEdit();
  hidePreview();
  renderFiles({ files: [] });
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
  if (error.status !== 410) return;
  c.deleted = true;
  c.log = new Log(actions);
  $("title").textContent = "";
  document.body.classList.add("deleted");
  renderFiles({ files: [] });
  hidePreview();
}

async function update(c) {
  const { conversation, ...entries } = await getJSON(`${c.base}?since=${c.revision}`);
  if (c !== open) return;
  if (c.failed) $("alert").textContent = "";
  if (c.log.update(entries)) hidePreview(); // An edit may have taken its server away.
  $("title").textContent = conversation.title || "New conversation";
  $("undo-bar").hidden = !conversation.can_undo || conversation.busy;

  const hasSettled = !conversation.busy && (c.busy !== false || c.revision !== conversation.revision);
  const hasBegun = conversation.busy && !c.busy;
  if (entries.changed.some((entry) => entry.goes_on || entry.serves)) c.mayWrite = true;
  if (hasSettled) c.settledAt = Date.now();
  Object.assign(c, { revision: conversation.revision, busy: conversation.busy, failed: false });
  if (hasSettled) await updateFiles(c);
  if (c !== open) return;
  showBusy(c.busy);
  if (hasSettled || hasBegun) await updateList();
}

async function updateFiles(c) {
  const files = await getJSON(`${c.base}/files`);
  c.filesAt = Date.now();
  if (c !== open) return;
  renderFiles(files);
  // A picture that an answer names can be fetched only once the turn has been saved.
  for (const image of document.querySelectorAll(".markdown img")) {
    if (!image.naturalWidth) image.replaceWith(element("img", { src: image.src, alt: image.alt }));
  }
}

// followFiles looks for what a command writes after its turn. Saving keeps the sandbox awake, so that ends after ten
// minutes. Later files are saved when the sandbox goes to sleep, or at Refresh.
async function followFiles(c) {
  if (c.busy !== false || Date.now() - c.filesAt < 5000) return;
  c.filesAt = Date.now();
  if (c.mayWrite && Date.now() - c.settledAt < 10 * 60_000) await post(`${c.base}/save`);
  await updateFiles(c);
}

function showBusy(busy) {
  if (!busy && document.activeElement === $("stop")) $("text").focus();
  $("entries").ariaBusy = busy;
  $("stop").hidden = !busy;
}

async function updateList() {
  const list = await getJSON("/conversations");
  if (list.has_model) offerModel();
  $("conversations").replaceChildren(...list.conversations.map(({ id, title, busy }) => {
    const link = element("a", { href: "#" + id, className: busy ? "busy" : "", onclick: () => showView("chat") });
    link.append(title || "New conversation");
    if (id === open.id) link.ariaCurrent = "page";
    return element("li", {}, link);
  }));
  Object.assign($("running"), { max: list.max_running, value: list.running });
  $("use").textContent = `${list.running} of ${list.max_running} sandboxes running`;
  $("minutes").textContent = `${list.minutes_used} min in the last day`;
}

async function poll() {
  const c = open;
  if (!document.hidden && !c.deleted) {
    await refresh();
    followFiles(c).catch(() => {}); // The next refresh tells of an outage.
  }
  const wasAt = Date.now();
  // A turn that begins meanwhile cuts the longer pause short.
  const timer = setInterval(() => {
    if (!open.busy && Date.now() - wasAt < 1000) return;
    clearInterval(timer);
    poll();
  }, 100);
}

async function send() {
  const c = open;
  $("send").disabled = true;
  try {
    const message = await compose(c.log);
    if (!message) return;
    const id = await (await post(`${c.base}/messages`, message)).json();
    clear();
    if (id !== c.id) location.hash = id;
    $("scroller").scrollTop = $("scroller").scrollHeight;
    await refresh();
  } finally {
    $("send").disabled = false;
  }
}

async function uploadFiles(files) {
  await upload(open.base, [...files]).finally(refresh);
}

$("composer").onsubmit = (event) => {
  event.preventDefault();
  if (!$("send").disabled) showingErrors(send)();
};
$("text").onkeydown = (event) => {
  const isPlain = !$("tool").value && !event.shiftKey && !matchMedia("(pointer: coarse)").matches;
  if (event.key !== "Enter" || event.isComposing || !(isPlain || event.ctrlKey || event.metaKey)) return;
  event.preventDefault();
  $("composer").requestSubmit();
};
$("tool").onchange = showTool;
$("cancel").onclick = endEdit;
$("stop").onclick = showingErrors(() => actions.post("stop"));
$("undo").onclick = showingErrors(() => actions.post("undo"));
$("new").onclick = () => location.assign("#" + crypto.randomUUID());
$("delete").onclick = showingErrors(async () => {
  if (!await ask("Delete this conversation and all its files? This cannot be undone.", "Delete")) return;
  await request(open.base, { method: "DELETE" });
  $("new").click();
});
$("refresh").onclick = showingErrors(async () => {
  const c = open;
  await post(`${c.base}/save`);
  await updateFiles(c);
});
$("choose").onclick = () => $("upload").click();
$("upload").onchange = showingErrors(async () => {
  const files = [...$("upload").files];
  $("upload").value = "";
  await uploadFiles(files);
});
$("close-preview").onclick = hidePreview;
document.ondragover = (event) => event.preventDefault();
document.ondrop = (event) => {
  if (!event.dataTransfer.files.length) return;
  event.preventDefault();
  showingErrors(uploadFiles)(event.dataTransfer.files);
};
for (const tab of $("views").children) tab.onclick = () => showView(tab.dataset.view);
window.onhashchange = openConversation;

showTool();
openConversation();
poll();
