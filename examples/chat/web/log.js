import { $, element } from "./dom.js";
import { renderEntry } from "./entries.js";

const isAtEnd = (box) => box.scrollHeight - box.scrollTop - box.clientHeight < 60;

function scrollToEnd(box) {
  box.scrollTop = box.scrollHeight;
}

// Log shows one conversation's entries, and stays at their end unless the user has scrolled up.
export class Log {
  shown = new Map();

  constructor(actions) {
    this.actions = actions;
    $("entries").replaceChildren();
    $("queued").replaceChildren();
  }

  // update returns whether any entry has gone.
  update({ changed, ids, queued }) {
    const follows = isAtEnd($("scroller"));
    const kept = new Set(ids);
    const gone = [...this.shown].filter(([id]) => !kept.has(id));
    for (const [id, { article }] of gone) {
      this.shown.delete(id);
      article.remove();
    }
    for (const entry of changed.filter(({ id }) => kept.has(id))) this.show(entry, follows);
    const waiting = (text) => element("article", { className: "user" }, element("header", {}, "Queued"), element("p", {}, text));
    $("queued").replaceChildren(...queued.map(waiting));
    if (follows && (changed.length || queued.length)) scrollToEnd($("scroller"));
    return gone.length > 0;
  }

  show(entry, follows) {
    const old = this.shown.get(entry.id)?.article;
    const output = entry.kind === "tool" && entry.unfinished && old?.querySelector(".output");
    if (output) { // It is updated in place, so that it can be read meanwhile.
      const outputFollows = isAtEnd(output);
      output.textContent = entry.text ?? "";
      if (outputFollows) scrollToEnd(output);
      return;
    }
    const article = renderEntry(entry, this.actions);
    if (old?.querySelector("details[open]")) article.querySelector("details").open = true;
    if (old) {
      old.replaceWith(article);
    } else {
      $("entries").append(article);
    }
    this.shown.set(entry.id, { entry, article });
    for (const output of article.querySelectorAll(".output")) scrollToEnd(output);
    if (!follows) return;
    for (const image of article.querySelectorAll("img")) image.addEventListener("load", () => scrollToEnd($("scroller")));
  }

  // after returns the entries that follow one.
  after(id) {
    return [...this.shown.values()].map(({ entry }) => entry).filter((entry) => entry.id > id);
  }
}
