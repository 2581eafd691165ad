import { element } from "./dom.js";

const toolNames = { python: "Python", shell: "Shell", preview: "Web server" };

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
    if (entry.result?.link) article.append(button("Show the preview", () => actions.preview(argumentsOf(entry).port)));
  } else if (entry.kind === "user") {
    article.append(
      element("header", {}, element("span", {}, toolNames[entry.tool] ?? "You"), entry.checkpoint && button("Edit", () => actions.edit(entry))),
      element(entry.tool ? "pre" : "p", {}, entry.text),
    );
  } else {
    article.append(element("p", {}, entry.text));
    if (entry.recoverable) article.append(button("Go on with a new sandbox", actions.recover));
  }
  return article;
}

function renderCall(entry) {
  const { code, command, path } = argumentsOf(entry);
  const result = entry.result ?? { output: entry.text };
  const summary = [toolNames[entry.tool] ?? entry.tool, path].filter(Boolean).join(" ");
  return [
    !entry.call_id.startsWith("typed-") && element("details", {}, element("summary", {}, summary), element("pre", {}, String(code ?? command ?? entry.arguments))),
    ...(result.notices ?? []).map((notice) => element("p", { className: "notice" }, notice)),
    result.output && element("pre", { className: result.is_error ? "output failed" : "output", tabIndex: 0 }, result.output),
    ...(result.displays ?? []).map(renderDisplay),
    ...(result.images ?? []).map((image) => element("img", { src: `data:${image.mime_type};base64,${image.data}`, alt: "A picture that the code made" })),
    result.files && element("p", { className: "hint" }, "Changed: " + result.files.slice(0, 10).map((file) => file.path).join(", ") + (result.files.length > 10 ? " and more" : "")),
    entry.result && !result.output && !result.displays && !result.images && !result.files && !result.link && element("p", { className: "hint" }, "No output"),
  ].filter(Boolean);
}

const tableStyle = `<style>:root { color-scheme: light dark; font: 13px system-ui } body { margin: 0 } table { border: 0; border-collapse: collapse }
  th, td { border: 0; border-bottom: 1px solid #8884; padding: .3rem .8rem; text-align: right }</style>`;

function renderDisplay(display) {
  if (display.svg) return element("img", { src: "data:image/svg+xml," + encodeURIComponent(display.svg), alt: display.text });
  if (!display.html) return element("pre", { className: "output" }, display.markdown ?? display.text);
  // With no allow-scripts nothing in it can run, and the page's policy keeps it off the network.
  const frame = element("iframe", { title: "A table", sandbox: "allow-same-origin", srcdoc: tableStyle + display.html });
  frame.onload = () => (frame.style.height = Math.min(400, (frame.contentDocument?.body.scrollHeight ?? 0) + 16) + "px");
  return frame;
}
