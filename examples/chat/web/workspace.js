import { $, element, getJSON, request, showingErrors } from "./dom.js";

const baseName = (path) => path.split("/").pop();
const fileURL = (base, path) => `${base}/files/${path.split("/").map(encodeURIComponent).join("/")}`;

function sizeOf(bytes) {
  if (bytes < 1000) return `${bytes} B`;
  return bytes < 1e6 ? `${Math.round(bytes / 1e3)} kB` : `${(bytes / 1e6).toFixed(1)} MB`;
}

// download fetches the file first, so that a failure is shown in the page.
async function download(base, path) {
  const response = await request(fileURL(base, path));
  const href = URL.createObjectURL(await response.blob());
  element("a", { href, download: baseName(path) }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

export async function upload(base, files) {
  const failures = [];
  for (const file of files) {
    try {
      await request(fileURL(base, file.name), { method: "PUT", body: file });
    } catch (error) {
      failures.push(`${file.name}: ${error.message}`);
    }
  }
  if (failures.length) throw new Error(failures.join("\n"));
}

export function renderTree(base, { files, more }) {
  const open = new Set([...$("files").querySelectorAll("details[open]")].map((folder) => folder.title));
  const lists = new Map([["", $("files")]]);
  $("files").replaceChildren();
  // listFor returns the list of the folder that holds a path, and adds that folder if it is new.
  function listFor(path) {
    const parent = path.slice(0, Math.max(0, path.lastIndexOf("/")));
    if (!lists.has(parent)) {
      lists.set(parent, element("ul"));
      const summary = element("summary", {}, baseName(parent));
      const folder = element("details", { title: parent, open: open.has(parent) }, summary, lists.get(parent));
      listFor(parent).append(element("li", {}, folder));
    }
    return lists.get(parent);
  }
  for (const { path, size } of files) {
    const onclick = showingErrors(() => download(base, path));
    const button = element("button", { title: path, onclick }, baseName(path));
    const hint = element("span", { className: "hint" }, sizeOf(size));
    listFor(path).append(element("li", { className: "file" }, button, hint));
  }
  if (more) $("files").append(element("li", { className: "hint" }, `Only ${files.length} files are shown.`));
}

// showPreview with no port hides the pane.
export async function showPreview(base, port) {
  const link = port ? await getJSON(`${base}/preview/${port}`) : "about:blank";
  $("preview").src = link;
  $("preview-tab").href = link;
  $("preview-pane").hidden = !port;
}
