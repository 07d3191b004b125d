// The run's exams and images (see worklist_data.py), grouped, filtered and searched.

const OUTCOME_LABELS = {
  urgent: "Urgent",
  refer: "Refer",
  retake: "Retake",
  unassigned: "Unassigned",
  routine: "Routine",
};
const STATUS_LABELS = {
  urgent: "Urgent",
  review: "Review",
  referable: "Referable",
  error: "Not read",
  ungradable: "Ungradable",
  no_pdr_found: "No PDR found",
  skipped: "Skipped",
};
const CHANGE_LABELS = { new_pdr: "New PDR", worse: "Worse", stable: "Stable", better: "Better" };
const EYE_LABELS = { right: "Right eye", left: "Left eye", "": "Eye not recorded" };
const MAX_SIMILAR_ID_COUNT = 8;

const [{ skippedFiles, revision, lesionColors, outlineSize }, exams] = JSON.parse(getElement("data").textContent);
const examsById = new Map(exams.map((exam) => [exam.id, exam]));
// An image without a patient is a group of its own.
const getGroupKey = (exam) => exam.patient || exam;
const examGroups = Map.groupBy(exams, getGroupKey);
const cardExams = new Set([...examGroups.values()].map(selectCardExam));
const patientRows = exams.filter((exam) => cardExams.has(exam)).map((exam) => ({ exam, kind: exam.outcome }));
let cachedImageRows;

/**
 * Returns the latest exam with a patient's most urgent outcome, from `group` in calling order.
 * A later routine exam settles a retake, but never a referral.
 */
function selectCardExam(group) {
  const isSettled = (exam) =>
    exam.outcome === "retake" && exam.date && group.some((other) => other.outcome === "routine" && other.date > exam.date);
  return group
    .filter((exam) => !isSettled(exam))
    .reduce((selected, exam) => (exam.outcome === selected.outcome && exam.date > selected.date ? exam : selected));
}

function getImageRows() {
  const statuses = Object.keys(STATUS_LABELS);
  cachedImageRows ??= exams
    .flatMap((exam) => exam.images.map((image) => ({ exam, image, kind: image.status })))
    .concat(skippedFiles.map((image) => ({ image, kind: image.status })))
    .sort((first, second) =>
      statuses.indexOf(first.kind) - statuses.indexOf(second.kind) || (second.image.pdr ?? 0) - (first.image.pdr ?? 0));
  return cachedImageRows;
}

function getFileName(image) {
  return image.path.split(/[\\/]/).pop();
}

function normalizeText(text) {
  return text.normalize("NFKC").trim().toLowerCase();
}

function splitWords(text) {
  return normalizeText(text).match(/[\p{L}\p{N}]+/gu) ?? [];
}

function stripIdPrefix(query) {
  return query.replace(/^(patient[\s:#]+id|patient|id)[\s:#]+/, "");
}

/**
 * Returns the rows of the patient whose id is `searchText`. Without such a patient, returns the
 * rows with that file name, or whose patient-list cells contain all of its words.
 */
function searchRows(rows, searchText) {
  const query = normalizeText(searchText);
  for (const id of new Set([query, stripIdPrefix(query)])) {
    const matches = rows.filter(({ exam }) => exam?.patient && normalizeText(exam.patient) === id);
    if (matches.length) return matches;
  }
  const matchesFileName = (image) => {
    const name = normalizeText(getFileName(image));
    return name === query || name.replace(/\.[^.]*$/, "") === query || normalizeText(image.path) === query;
  };
  // A number is an id, and must not match another patient's age or telephone number.
  const queryWords = /\p{L}/u.test(stripIdPrefix(query)) ? splitWords(query) : null;
  const matchesDetails = (exam) => {
    const words = splitWords(exam.details.map(([, value]) => value).join(" "));
    return queryWords.every((word) => words.includes(word));
  };
  return rows.filter(({ exam, image }) => {
    const images = image ? [image] : examGroups.get(getGroupKey(exam)).flatMap((member) => member.images);
    return images.some(matchesFileName) || (queryWords && exam && matchesDetails(exam));
  });
}

function findSimilarIds(searchText) {
  const query = stripIdPrefix(normalizeText(searchText));
  const ids = new Set(patientRows.map(({ exam }) => exam.patient).filter((id) => normalizeText(id).includes(query)));
  return [...ids].sort((first, second) => first.length - second.length).slice(0, MAX_SIMILAR_ID_COUNT);
}
