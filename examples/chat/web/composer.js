import { $, ask } from "./dom.js";

const placeholders = {
  "": "Ask anything",
  run_python: "print(6 * 7)",
  shell: "ls -l",
  preview: "python3 -m http.server 8000",
};

// editing is the entry that the next message replaces, if any. draft is what was in the box before the edit began.
let editing;
let draft;

export function showTool() {
  const tool = $("tool").value;
  $("text").placeholder = placeholders[tool];
  $("text").classList.toggle("code", tool !== "");
  $("text").spellcheck = tool === "";
  $("port-label").hidden = tool !== "preview";
  $("keys").textContent = tool ? "Ctrl+Enter sends" : "Enter sends";
}

export function offerModel() {
  if ($("tool").querySelector("[value='']")) return;
  $("tool").prepend(new Option("Ask", "", true, true));
  showTool();
}

function fill({ text, tool, port }) {
  $("text").value = text;
  $("tool").value = tool ?? "";
  $("port").value = port || 8000;
  showTool();
}

export function beginEdit(entry) {
  if (!editing) draft = read();
  editing = entry;
  fill(entry);
  $("editing").hidden = $("cancel").hidden = false;
  $("text").focus();
}

export function endEdit() {
  if (editing) fill(draft);
  editing = undefined;
  $("editing").hidden = $("cancel").hidden = true;
}

const read = () => ({ text: $("text").value, tool: $("tool").value, port: Number($("port").value) });

const count = (entries, kind, noun) => {
  const n = entries.filter((entry) => entry.kind === kind).length;
  return n > 0 && `${n} ${noun}${n === 1 ? "" : "s"}`;
};

// compose returns the message to send, or nothing. An edit needs the user's word, since it removes what follows.
export async function compose(log) {
  const message = read();
  if (!message.text.trim()) return;
  if (!editing) return message;
  const later = log.after(editing.id);
  const removed = ["its answer", count(later, "user", "later message"), count(later, "upload", "upload")].filter(Boolean);
  const question = `Replacing this message removes ${new Intl.ListFormat("en").format(removed)}, and takes the files ` +
    "back to how they were before it. You can undo that until you send or upload something else.\n\n" +
    "A branch is a new conversation, and leaves this one as it is.";
  const choice = await ask(question, "Branch", "Replace");
  return choice && { ...message, edits: editing.id, branch: choice === "Branch" };
}

export function clear() {
  $("text").value = "";
  endEdit();
}
