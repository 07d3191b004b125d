// The cards of the patient list and of the image list.

const LAYER_CLASSES = { jpg: "thumbnail", svg: "outlines", png: "heat-map" };
const MAX_CARD_EXAM_COUNT = 4;

/** Returns the thumbnail with its outlines and heat map stacked on it. */
function renderImageLayers(image) {
  const layers = createElement("span.layers");
  for (const suffix of image.suffixes) {
    const layer = createElement(`img.${LAYER_CLASSES[suffix]}`);
    layer.alt = suffix === "jpg" ? getFileName(image) : "";
    layer.onerror = () => layer.replaceWith(createElement("span.placeholder", "File missing from the report folder"));
    layer.src = `report/${image.key.slice(0, 2)}/${image.key}.${suffix}`;
    layers.append(layer);
  }
  if (!image.suffixes.length) layers.append(createElement("span.placeholder", "No picture"));
  else if (image.outlines) layers.append(renderInlineOutlines(image.outlines));
  return layers;
}

function renderInlineOutlines(pathsByLesion) {
  const svg = createSvgElement("svg", { class: "outlines", viewBox: `0 0 ${outlineSize} ${outlineSize}` });
  for (const [lesion, path] of pathsByLesion) {
    svg.prepend(createSvgElement("path", { d: path, stroke: lesionColors[lesion] ?? "#ffeb3c" }));
  }
  return svg;
}

function renderOutcomeBadge(exam) {
  return createElement(`span.badge.${exam.outcome}`, OUTCOME_LABELS[exam.outcome]);
}

function renderStatus(image) {
  const grade = "grade" in image ? `grade ${image.grade}` : "estimatedGrade" in image && `est. grade ${image.estimatedGrade}`;
  const status = createElement(`b.status.${image.status}`, STATUS_LABELS[image.status]);
  return createElement("span", status, grade && [" ", createElement("span.grade", `(${grade})`)]);
}

function renderChange(exam) {
  const previousExam = examsById.get(exam.previousId);
  return exam.change && createElement(`span.change.${exam.change}`, `${CHANGE_LABELS[exam.change]} since ${previousExam.date}`);
}

function renderExamLink(exam, ...children) {
  return Object.assign(createElement("a", ...children), { href: formatUrl({ exam: exam.id }) });
}

function formatPatient(exam) {
  return exam.patient ? `Patient ${exam.patient}` : `No patient: ${getFileName(exam.images[0])}`;
}

function formatDecider(exam) {
  return exam.decidedBy === "model" ? "the model" : exam.decidedBy;
}

/** Returns [eye, its deciding image] pairs. The right eye is first, as if facing the patient. */
function listEyes(exam) {
  const eyes = Object.keys(EYE_LABELS).map((eye) => [eye, exam.images.find((image) => image.eye === eye)]);
  return eyes.filter(([eye, image]) => image || (eye && exam.patient));
}

function renderEye(eye, image) {
  if (image) {
    const caption = createElement("figcaption", createElement("span.eye", EYE_LABELS[eye]), renderStatus(image));
    return createElement("figure", renderImageLayers(image), caption);
  }
  const caption = createElement("figcaption", createElement("span.eye", EYE_LABELS[eye]), createElement("b.status.retake", "Missing"));
  return createElement("figure", createElement("span.layers.empty", createElement("span.placeholder", "No image")), caption);
}

function renderOtherExams(exam, maxCount = Infinity) {
  const otherExams = examGroups.get(getGroupKey(exam)).filter((other) => other !== exam);
  otherExams.sort((first, second) => second.date.localeCompare(first.date));
  const links = otherExams.slice(0, maxCount).map((other) => {
    const change = CHANGE_LABELS[other.change]?.replace(/^./, (letter) => letter.toLowerCase());
    return renderExamLink(other, `${other.date || "Undated"}: ${OUTCOME_LABELS[other.outcome]}`, change && `, ${change}`);
  });
  const omittedCount = otherExams.length - links.length;
  return links.length && createElement("p.other-exams", "Other exams: ", links, omittedCount && `and ${omittedCount} more`);
}

function renderPatientCard({ exam }) {
  const summary = createElement(
    "div.summary",
    createElement("div.heading", renderOutcomeBadge(exam), createElement("h2", renderExamLink(exam, formatPatient(exam))), renderChange(exam)),
    createElement("p.details", joinFacts(...exam.details.map(([name, value]) => `${name}: ${value}`))),
    createElement("p.reason", exam.reason),
    createElement("p.facts", joinFacts(exam.date, formatCount(exam.images.length, "image"), exam.decidedBy && `decided by ${formatDecider(exam)}`)),
    renderOtherExams(exam, MAX_CARD_EXAM_COUNT),
  );
  const eyes = renderExamLink(exam, listEyes(exam).map(([eye, image]) => renderEye(eye, image)));
  Object.assign(eyes, { className: "eyes", tabIndex: -1 });
  return createElement(`article.patient-card.${exam.outcome}`, summary, eyes);
}

function renderImageCard({ exam, image }, onclick) {
  const zoomButton = createButton("button.zoom", onclick, renderImageLayers(image));
  zoomButton.ariaLabel = `Enlarge ${getFileName(image)}`;
  const examLink = exam && renderExamLink(exam, joinFacts(exam.patient ? formatPatient(exam) : "No patient", exam.date));
  const summary = createElement(
    "div.summary",
    createElement("p", renderStatus(image)),
    createElement("h2", getFileName(image)),
    createElement("p.path", image.path),
    createElement("p.reason", image.reason),
    (image.comments ?? []).map((comment) => createElement("p.comment", comment)),
    createElement("p.facts", examLink, exam && ` · ${EYE_LABELS[image.eye].toLowerCase()}`),
    createElement("p.facts.score", image.pdr !== undefined && `Classifier's probability of PDR: ${formatPercent(image.pdr)}`),
    createElement("p.facts.keys", "← → other images · 1 2 3 view · Esc close"),
  );
  return createElement(`article.image-card.${image.status}`, zoomButton, summary);
}
