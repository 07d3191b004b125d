// Two visits of one eye, side by side and, where registration succeeded, aligned and flickering.

function renderComparisons(exam) {
  const previousExam = examsById.get(exam.previousId);
  if (!exam.comparisons?.length) return null;
  return createElement(
    "section",
    createElement("h2", `Compared with ${previousExam.date}`),
    exam.comparisons.map((comparison) => renderComparison(exam, previousExam, comparison)),
  );
}

/** `matrix` is the row-major 2 × 3 transform from the previous thumbnail to the current one. */
function renderComparison(exam, previousExam, { key, previousKey, matrix }) {
  const image = exam.images.find((candidate) => candidate.key === key);
  const previousImage = previousExam.images.find((candidate) => candidate.key === previousKey);
  const renderPreviousLayers = () => {
    const layers = renderImageLayers(previousImage);
    if (matrix) {
      const [xx, xy, xOffset, yx, yy, yOffset] = matrix;
      layers.style.transform = `translate(${xOffset * 100}%, ${yOffset * 100}%) matrix(${xx}, ${yx}, ${xy}, ${yy}, 0, 0)`;
    }
    return layers;
  };
  const renderVisit = (layers, date, visitImage) =>
    createElement("figure", createElement("div.viewport", layers), createElement("figcaption", `${date} · `, renderStatus(visitImage)));
  const renderFrame = (className, layers, date) => createElement(`div.viewport.${className}`, layers, createElement("span.date", date));

  const flicker = createElement(
    "div.flicker",
    renderFrame("current", renderImageLayers(image), exam.date),
    renderFrame("previous", renderPreviousLayers(), previousExam.date),
  );
  const sideBySide = createElement(
    "div.side-by-side",
    renderVisit(renderPreviousLayers(), previousExam.date, previousImage),
    renderVisit(renderImageLayers(image), exam.date, image),
  );
  flicker.hidden = true;
  const toggleFlicker = ({ currentTarget }) => {
    [flicker.hidden, sideBySide.hidden] = [sideBySide.hidden, flicker.hidden];
    currentTarget.ariaPressed = String(!flicker.hidden);
  };
  const heading = createElement(
    "div.heading",
    createElement("h3", EYE_LABELS[image.eye]),
    createElement("span.facts", matrix ? "Aligned on the vessels" : "Not aligned: the vessels could not be matched"),
    matrix && Object.assign(createButton("button", toggleFlicker, "Flicker"), { ariaPressed: "false" }),
  );
  return createElement("div.comparison", heading, sideBySide, matrix && flicker);
}
