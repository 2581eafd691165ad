export const $ = (id) => document.getElementById(id);

// Everything from a sandbox goes into the page through this, as text and never as HTML.
export function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children.filter(Boolean));
  return made;
}

// request throws an error whose message is for the user.
export async function request(path, options) {
  const response = await fetch(path, options).catch(() => {
    throw new Error("The server cannot be reached.");
  });
  if (response.ok) return response;
  throw Object.assign(new Error((await response.text()).trim()), { status: response.status });
}

export const getJSON = async (path) => (await request(path)).json();

// showingErrors returns a handler that shows its failure.
export const showingErrors = (handler) => async (...args) => {
  $("alert").textContent = "";
  try {
    await handler(...args);
  } catch (error) {
    $("alert").textContent = error.message;
    document.body.dataset.view = "chat";
  }
};
