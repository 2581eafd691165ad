import { $, ask, element, post, request, showView, showingErrors, unreachable } from "./dom.js";

const baseName = (path) => path.split("/").pop();

function sizeOf(bytes) {
  if (bytes < 1000) return `${bytes} B`;
  return bytes < 1e6 ? `${Math.round(bytes / 1e3)} kB` : `${(bytes / 1e6).toFixed(1)} MB`;
}

// A link to a file is tried first, so that a missing one is told of here and does not replace the page.
document.addEventListener("click", (event) => {
  const link = event.target.closest("a[href^='/conversations/']");
  if (!link) return;
  event.preventDefault();
  showingErrors(async () => {
    await request(link.href, { method: "HEAD" }).catch((error) => {
      throw new Error(error.status === 404 ? "That file is not in the workspace." : error.message || "The download failed.");
    });
    element("a", { href: link.href, download: "" }).click();
  })();
});

// put sends a file, and shows how much has gone. fetch cannot tell that.
function put(url, file) {
  return new Promise((resolve, reject) => {
    const sending = new XMLHttpRequest();
    sending.upload.onprogress = ({ loaded, total }) => $("progress").setAttribute("value", loaded / total);
    sending.upload.onload = () => $("progress").removeAttribute("value");
    sending.onerror = () => reject(new Error(unreachable));
    sending.onload = () => {
      if (sending.status === 200) return resolve();
      reject(Object.assign(new Error(sending.responseText.trim()), { status: sending.status }));
    };
    sending.open("PUT", url);
    sending.send(file);
  });
}

const maxUpload = 100 << 20;

async function uploadOne(base, file) {
  if (file.size > maxUpload) throw new Error("A file may be up to 100 MiB.");
  const url = `${base}/files/${encodeURIComponent(file.name)}`;
  $("uploading-name").textContent = file.name;
  $("progress").removeAttribute("value");
  try {
    await put(url, file);
  } catch (error) {
    if (error.status !== 409) throw error;
    if (await ask(`${file.name} is in the workspace already.`, "Replace it")) await put(url + "?replace", file);
  }
}

export async function upload(base, files) {
  const failures = [];
  $("uploading").hidden = false;
  for (const file of files) {
    await uploadOne(base, file).catch((error) => failures.push(`${file.name}: ${error.message}`));
  }
  $("uploading").hidden = true;
  if (failures.length) throw new Error(failures.join("\n"));
}

let shownFiles;

export function renderFiles({ files, more }) {
  const described = JSON.stringify(files);
  if (described === shownFiles) return;
  shownFiles = described;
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
  for (const { path, size, url } of files) {
    const link = element("a", { title: path, href: url }, baseName(path));
    listFor(path).append(element("li", { className: "file" }, link, element("span", { className: "hint" }, sizeOf(size))));
  }
  if (more) $("files").append(element("li", { className: "hint" }, `Only ${files.length} files are shown.`));
}

export async function showPreview(base, port) {
  $("preview").src = await (await post(`${base}/preview/${port}`)).json();
  $("preview-pane").hidden = false;
  showView("workspace");
}

export function hidePreview() {
  $("preview").removeAttribute("src");
  $("preview-pane").hidden = true;
}
