// DOM construction and text formatting. Data enters the page only as text nodes and attributes.

const getElement = (id) => document.getElementById(id);

/** Creates an element from "tag.class.class". Falsy `children` are left out. */
function createElement(selector, ...children) {
  const [tagName, ...classNames] = selector.split(".");
  const element = document.createElement(tagName);
  element.classList.add(...classNames);
  element.append(...children.flat().filter(Boolean));
  return element;
}

function createButton(selector, onclick, ...children) {
  return Object.assign(createElement(selector, ...children), { onclick });
}

function createSvgElement(tagName, attributes) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tagName);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  return element;
}

function markPressedButton(group, value) {
  for (const button of group.children) button.ariaPressed = String(button.value === value);
}

function formatCount(count, noun) {
  return `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
}

function formatPercent(probability) {
  if (probability < 0.005) return "<1%";
  return probability > 0.995 ? ">99%" : `${Math.round(probability * 100)}%`;
}

function joinFacts(...facts) {
  return facts.filter(Boolean).join(" · ");
}
