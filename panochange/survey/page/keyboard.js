// Dispatches keyboard shortcuts, except for the keys that the focused control uses.

const TEXT_CONTROLS = "textarea, select, input[type=search]";
const OTHER_CONTROLS = "a, button, input";
const CONTROL_KEY_PATTERN = /^( |Enter|Arrow.*|Page.*|Home|End)$/;

/** Return a name such as "c", "ArrowUp", "Shift+ArrowUp" or "Control+z". */
function getShortcutName(event) {
  const isCharacter = event.key.length === 1;
  const control = event.ctrlKey || event.metaKey ? "Control+" : "";
  // Shift is part of typing a symbol or, on some layouts, a digit.
  const shift = event.shiftKey && /^([a-z]$|\w\w)/i.test(event.key) ? "Shift+" : "";
  return control + shift + (isCharacter ? event.key.toLowerCase() : event.key);
}

/**
 * Call the function that `getShortcuts()` has under a pressed key's name. The function receives
 * the event. A name with Shift falls back to the one without.
 */
export function addKeyboardShortcuts(getShortcuts) {
  document.addEventListener("keydown", (event) => {
    const { target, key } = event;
    if (event.altKey || event.defaultPrevented || target.matches(TEXT_CONTROLS)) return;
    if (target.matches(OTHER_CONTROLS) && CONTROL_KEY_PATTERN.test(key)) return;
    if (document.querySelector(":popover-open")) return;
    const [shortcuts, name] = [getShortcuts(), getShortcutName(event)];
    const action = shortcuts[name] ?? shortcuts[name.replace(/^Shift\+/, "")];
    if (!action) return;
    event.preventDefault();
    action(event);
  });

  // A control that was used with a pointer gives up the focus, so that the shortcuts keep working.
  let isUsingPointer = false;
  for (const type of ["pointerdown", "keydown"]) {
    document.addEventListener(
      type,
      () => {
        isUsingPointer = type === "pointerdown";
      },
      { capture: true },
    );
  }
  for (const [type, selector] of [
    ["click", "a, button"],
    ["change", "select"],
  ]) {
    document.addEventListener(type, () => {
      if (isUsingPointer && document.activeElement.matches(selector)) document.activeElement.blur();
    });
  }
}
