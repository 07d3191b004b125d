// DOM utilities.
export const getElement = (id) => document.getElementById(id);

// String children become text nodes and are never parsed as HTML.
export function createElement(tagName, properties, ...children) {
  const element = Object.assign(document.createElement(tagName), properties);
  element.append(...children);
  return element;
}

export function createSwatch(colour) {
  const swatch = createElement("i", { className: "swatch" });
  swatch.style.background = colour;
  return swatch;
}

// Marks the button of the group whose data attribute equals `value` as pressed.
export function setPressedButton(groupId, attribute, value) {
  for (const button of getElement(groupId).querySelectorAll(`[data-${attribute}]`)) {
    button.ariaPressed = button.dataset[attribute] === String(value);
  }
}
