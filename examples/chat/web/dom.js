export const $ = (id) => document.getElementById(id);

// element puts its children in as text, and never as HTML.
export function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children.filter(Boolean));
  return made;
}

export const button = (textContent, onclick) => element("button", { textContent, onclick: showingErrors(onclick) });

export const unreachable = "The server cannot be reached.";

// request throws an error whose message is for the user.
export async function request(path, options) {
  const response = await fetch(path, options).catch(() => {
    throw new Error(unreachable);
  });
  if (response.ok) return response;
  throw Object.assign(new Error((await response.text()).trim()), { status: response.status });
}

export const getJSON = async (path) => (await request(path)).json();
export const post = (path, body) => request(path, { method: "POST", body: JSON.stringify(body) });

export function showView(view) {
  document.body.dataset.view = view;
}

// showingErrors returns a handler that shows its failure.
export const showingErrors = (handler) => async (...args) => {
  $("alert").textContent = "";
  try {
    await handler(...args);
  } catch (error) {
    $("alert").textContent = error.message;
    showView("chat");
  }
};

// ask returns the label of the choice that the user makes, or "" if they cancel.
export function ask(question, ...choices) {
  const dialog = $("question");
  $("question-text").textContent = question;
  const choose = (textContent, value) => element("button", { textContent, onclick: () => dialog.close(value) });
  $("choices").replaceChildren(choose("Cancel", ""), ...choices.map((label) => choose(label, label)));
  dialog.returnValue = "";
  dialog.showModal();
  return new Promise((resolve) => dialog.addEventListener("close", () => resolve(dialog.returnValue), { once: true }));
}
