// The dialog with the agreement between graders.
import { createElement, getElement } from "./dom.js";
import { formatCount } from "./format.js";

const BLINDING_LABELS = { blind: "both blind", assisted: "both with the model", mixed: "one blind, one with the model" };

export function showAgreement(agreements, lesions) {
  const tables = agreements.map((agreement) => createTable(agreement, lesions));
  getElement("agreement-tables").replaceChildren(...(tables.length ? tables : ["No image has been read by two graders yet."]));
  getElement("agreement").showModal();
}

function createTable({ graders, blinding, image_count: imageCount, kappa, dice }, lesions) {
  const title = `${graders.join(" and ")}, ${BLINDING_LABELS[blinding]}: ${formatCount(imageCount, "image")}`;
  const diceRows = Object.entries(dice).map(([lesionName, estimate]) => {
    const displayName = lesions.find(({ name }) => name === lesionName)?.display_name ?? lesionName;
    return createRow(`Dice, ${displayName}`, estimate, "no value: neither grader outlined any");
  });
  return createElement(
    "table",
    {},
    createElement("caption", {}, title),
    createRow("Kappa, class", kappa, "no value: both graders chose one and the same class throughout"),
    ...diceRows,
  );
}

function createRow(label, estimate, fallbackText) {
  const text = estimate
    ? `${estimate.value.toFixed(2)} (95% interval ${estimate.low.toFixed(2)} to ${estimate.high.toFixed(2)}, n=${estimate.n})`
    : fallbackText;
  return createElement("tr", {}, createElement("td", {}, label), createElement("td", {}, text));
}
