// DOM helpers. User text only ever becomes a text node or a property value, never markup.

const NOTIFICATION_TIMEOUT_MS = 6000;
let notificationTimer = 0;

export const getElement = (id) => document.getElementById(id);

/** Create an element with `properties` assigned. Falsy `children` are left out. */
export function createElement(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children.filter(Boolean));
  return element;
}

/** Return the value of a custom property of the style sheet, given its name without dashes. */
export const getThemeColor = (name) =>
  getComputedStyle(document.body).getPropertyValue(`--${name}`);

/** Replace the options of a select element with `[value, label]` entries. */
export function setOptions(select, entries) {
  select.replaceChildren(...entries.map(([value, label]) => new Option(label, value)));
}

/** Show a message until it is clicked or replaced. One that is not an error also times out. */
export function showNotification(text, { isError = false } = {}) {
  const element = getElement("notification");
  const hide = () => element.toggleAttribute("hidden", true);
  Object.assign(element, { textContent: text, hidden: false, onclick: hide });
  element.classList.toggle("error", isError);
  clearTimeout(notificationTimer);
  if (!isError) notificationTimer = setTimeout(hide, NOTIFICATION_TIMEOUT_MS);
}

/** Save `text` as a file in the browser's download directory. */
export function downloadText(name, type, text) {
  const href = URL.createObjectURL(new Blob([text], { type }));
  createElement("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

/** Return the URL of a path that is relative to the report. */
export const encodePath = (path) => path.split("/").map(encodeURIComponent).join("/");
