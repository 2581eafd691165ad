import { element } from "./dom.js";

const toolNames = { run_python: "Python", shell: "Shell", preview: "Web server" };

export function argumentsOf(entry) {
  try {
    return JSON.parse(entry.arguments) ?? {};
  } catch {
    return {};
  }
}

// renderEntry returns an entry's element. actions has what its buttons do.
export function renderEntry(entry, actions) {
  const article = element("article", { className: entry.kind });
  const button = (textContent, onclick) => element("button", { textContent, onclick });
  if (entry.kind === "tool") {
    article.append(...renderCall(entry));
    article.classList.toggle("unfinished", !entry.result);
    if (entry.result?.link) {
      article.append(button("Show the preview", () => actions.preview(argumentsOf(entry).port)));
    }
  } else if (entry.kind === "user") {
    const author = element("span", {}, toolNames[entry.tool] ?? "You");
    const editButton = entry.checkpoint && button("Edit", () => actions.edit(entry));
    article.append(element("header", {}, author, editButton), element(entry.tool ? "pre" : "p", {}, entry.text));
  } else {
    article.append(element("p", {}, entry.text));
    if (entry.recoverable) article.append(button("Go on with a new sandbox", actions.recover));
  }
  return article;
}

// renderCall returns the elements of a tool's entry.
function renderCall(entry) {
  const result = entry.result ?? { output: entry.text };
  const parts = [];
  const wasTypedByUser = entry.call_id.startsWith("typed-"); // then the user's own entry shows the code
  if (!wasTypedByUser) parts.push(renderArguments(entry));
  for (const notice of result.notices ?? []) parts.push(element("p", { className: "notice" }, notice));
  if (result.output) {
    const className = result.is_error ? "output failed" : "output";
    parts.push(element("pre", { className, tabIndex: 0 }, result.output));
  }
  for (const display of result.displays ?? []) parts.push(renderDisplay(display));
  for (const image of result.images ?? []) parts.push(renderImage(image));
  if (result.files) parts.push(renderChangedFiles(result.files));
  const showsSomething = [result.output, result.displays, result.images, result.files, result.link].some(Boolean);
  if (entry.result && !showsSomething) parts.push(element("p", { className: "hint" }, "No output"));
  return parts;
}

function renderArguments(entry) {
  const { code, command, path } = argumentsOf(entry);
  const summary = [toolNames[entry.tool] ?? entry.tool, path].filter(Boolean).join(" ");
  const text = String(code ?? command ?? entry.arguments);
  return element("details", {}, element("summary", {}, summary), element("pre", {}, text));
}

function renderImage(image) {
  return element("img", { src: `data:${image.mime_type};base64,${image.data}`, alt: "A picture that the code made" });
}

function renderChangedFiles(files) {
  const maxNamed = 10;
  const names = files.slice(0, maxNamed).map((file) => file.path).join(", ");
  const more = files.length > maxNamed ? " and more" : "";
  return element("p", { className: "hint" }, `Changed: ${names}${more}`);
}

const tableStyle = `<style>
  :root { color-scheme: light dark; font: 13px system-ui }
  body { margin: 0 }
  table { border: 0; border-collapse: collapse }
  th, td { border: 0; border-bottom: 1px solid #8884; padding: .3rem .8rem; text-align: right }
</style>`;

function renderDisplay(display) {
  if (display.svg) {
    return element("img", { src: "data:image/svg+xml," + encodeURIComponent(display.svg), alt: display.text });
  }
  if (!display.html) return element("pre", { className: "output" }, display.markdown ?? display.text);
  // With no allow-scripts nothing in it can run, and the page's policy keeps it off the network.
  const frame = element("iframe", {
    title: "A table",
    sandbox: "allow-same-origin",
    srcdoc: tableStyle + display.html,
  });
  frame.onload = () => {
    const contentHeight = frame.contentDocument?.body.scrollHeight ?? 0;
    frame.style.height = Math.min(400, contentHeight + 16) + "px";
  };
  return frame;
}
