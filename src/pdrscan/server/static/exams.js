// Both eyes of the open image's exam, and of the patient's previous exam.
import * as api from "./api.js";
import { createElement, getElement } from "./dom.js";
import { DISPLAY_NAMES, getFileName, getUrgency, joinParts } from "./format.js";

const EYE_ORDER = ["right", "left", ""]; // as when facing the patient
const THUMBNAIL_SIZE = 140;
const COMPARISON_SIZE = 700;

// `exams` is [current] or [current, previous]; each is { date, images }.
export function renderThumbnails(exams, options) {
  const hasOtherImages = exams.flatMap(({ images }) => images).length > 1;
  getElement("thumbnails").hidden = getElement("compare").disabled = !hasOtherImages;
  getElement("thumbnails").replaceChildren(...(hasOtherImages ? createExamSections(exams, THUMBNAIL_SIZE, options) : []));
}

export function showComparison(exams, options) {
  const dialog = getElement("comparison");
  const onOpen = (key) => {
    dialog.close();
    options.onOpen(key);
  };
  getElement("comparison-exams").replaceChildren(...createExamSections(exams, COMPARISON_SIZE, { ...options, onOpen }));
  dialog.showModal();
}

function createExamSections(exams, size, options) {
  return exams.map(({ date, images }, index) => {
    const figures = EYE_ORDER.flatMap((eye) => {
      const eyeImages = images.filter((image) => image.eye === eye);
      if (eye && !eyeImages.length) return createElement("div", { className: "dim missing-eye" }, `No ${eye} eye image`);
      return eyeImages.map((image) => createFigure(image, size, options));
    });
    const heading = createElement("h3", {}, index ? "Previous visit " : "This visit ", createElement("time", {}, date));
    return createElement("section", {}, heading, createElement("div", { className: "eyes" }, ...figures));
  });
}

function createFigure(image, size, { currentKey, view, onOpen }) {
  const canvas = createElement("canvas", { width: size, height: size });
  const verdict = image.own_category ? `✓ ${DISPLAY_NAMES[image.own_category]}` : image.flag && `model: ${DISPLAY_NAMES[getUrgency(image)]}`;
  const caption = createElement("span", { className: "dim" }, joinParts(image.eye || "eye unknown", verdict));
  api.getPreview(image.sha256, view).then(
    (preview) => paintField(canvas, preview, image),
    () => caption.append(" · not available"),
  );
  const properties = { title: getFileName(image.image), ariaCurrent: image.key === currentKey, onclick: () => onOpen(image.key) };
  return createElement("button", properties, canvas, caption);
}

// Paints the field of view, centred in the square canvas.
function paintField(canvas, preview, { width, height, field_box: [left, top, right, bottom] }) {
  const scale = canvas.width / Math.max(right - left, bottom - top);
  const offsetX = (canvas.width - (left + right) * scale) / 2;
  const offsetY = (canvas.height - (top + bottom) * scale) / 2;
  const context = Object.assign(canvas.getContext("2d"), { imageSmoothingQuality: "high" });
  context.drawImage(preview, offsetX, offsetY, width * scale, height * scale);
}
