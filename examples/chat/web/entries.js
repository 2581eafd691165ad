import { button, element } from "./dom.js";

const remedies = { retry: "Retry", recover: "Go on with a new sandbox" };

// sanitised is the only way for HTML into the page. The server has sanitised it.
const sanitised = (className, innerHTML) => element("div", { className, innerHTML });

// renderEntry returns an entry's element. actions has what its buttons do.
export function renderEntry(entry, actions) {
  const article = element("article", { className: entry.kind });
  article.classList.toggle("unfinished", Boolean(entry.unfinished));
  article.append(...partsOf(entry, actions).filter(Boolean));
  return article;
}

function partsOf(entry, actions) {
  switch (entry.kind) {
    case "user":
      return [
        element("header", {}, element("span", {}, entry.title ?? "You"), entry.editable && button("Edit", () => actions.edit(entry))),
        element(entry.tool ? "pre" : "p", {}, entry.text),
      ];
    case "assistant":
      return [entry.html && sanitised("markdown", entry.html)];
    case "tool":
      return partsOfCall(entry, actions);
    case "upload":
      return [element("p", {}, `Uploaded ${entry.text}`)];
    default:
      return [element("p", {}, entry.text), entry.remedy && button(remedies[entry.remedy], () => actions.post(entry.remedy))];
  }
}

// partsOfCall folds away a model's code and its output, and leaves in view what it has made.
function partsOfCall(entry, actions) {
  const output = element("pre", { className: "output", tabIndex: 0 }, entry.text);
  output.classList.toggle("failed", Boolean(entry.failed));
  const summary = element("summary", {}, entry.title, entry.failed && element("span", { className: "failed" }, " failed"));
  const details = element("details", {}, summary, entry.input && element("pre", { tabIndex: 0 }, entry.input), output);
  const isSilent = !entry.unfinished && ![entry.text, entry.displays, entry.files, entry.serves].some(Boolean);
  return [
    entry.typed ? output : details,
    ...(entry.displays ?? []).map(renderDisplay),
    entry.files && renderChangedFiles(entry.files),
    entry.typed && isSilent && element("p", { className: "hint" }, "No output"),
    entry.goes_on && element("p", { className: "hint" }, "This went on in the background."),
    entry.serves && button("Show the preview", () => actions.preview(entry.port)),
  ];
}

function renderDisplay(display) {
  if (display.image) return element("img", { src: display.image, alt: "A picture that the code made" });
  const shown = sanitised("markdown display", display.html ?? "");
  // Nothing is left of a display that was all script.
  return shown.textContent.trim() ? shown : element("pre", { className: "output" }, display.text);
}

function renderChangedFiles(files) {
  const maxNamed = 10;
  const links = files.slice(0, maxNamed).flatMap((file) => [element("a", { href: file.url }, file.path), ", "]);
  return element("p", { className: "hint" }, "Changed: ", ...links.slice(0, -1), files.length > maxNamed && " and more");
}
