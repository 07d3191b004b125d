// One exam: the one-page report, and below it the parts that are not printed.

const MAX_PRINTED_DETAIL_COUNT = 8;

function renderField(name, value, className = "field") {
  return value && createElement(`div.${className}`, createElement("dt", name), createElement("dd", value));
}

function renderEyeFindings(exam, eye, image) {
  const figure = renderEye(eye, image);
  if (!image) return figure;
  const eyeImages = exam.images.filter((candidate) => candidate.eye === eye);
  const imageCount = eyeImages.length;
  const comments = eyeImages.flatMap((candidate) => candidate.comments ?? []);
  figure.lastChild.append(
    createElement("p.reason", image.reason),
    createElement("p.comment", comments.join(" ")),
    createElement("p.facts", joinFacts(imageCount > 1 && `1 of ${imageCount} images`, getFileName(image))),
  );
  return figure;
}

function renderSheet(exam) {
  const fields = createElement(
    "dl",
    renderField("Exam date", exam.date || "Not recorded"),
    renderField("Decided by", formatDecider(exam)),
    renderField("Images", String(exam.images.length)),
    renderField("Change", renderChange(exam)),
    exam.details.slice(0, MAX_PRINTED_DETAIL_COUNT).map(([name, value]) => renderField(name, value)),
    exam.details.slice(MAX_PRINTED_DETAIL_COUNT).map(([name, value]) => renderField(name, value, "screen-only")),
  );
  return [
    createElement("p.title", "Diabetic retinopathy screening report"),
    createElement("h2", formatPatient(exam)),
    fields,
    createElement(`div.outcome.${exam.outcome}`, renderOutcomeBadge(exam), createElement("p.reason", exam.reason)),
    createElement("div.eyes", listEyes(exam).map(([eye, image]) => renderEyeFindings(exam, eye, image))),
  ];
}

function renderExamDetails(exam, imageCards) {
  const imageSection = imageCards.length && createElement("section", createElement("h2", "All images"), createElement("div.image-grid", imageCards));
  return [renderOtherExams(exam), renderComparisons(exam), imageSection].filter(Boolean);
}
