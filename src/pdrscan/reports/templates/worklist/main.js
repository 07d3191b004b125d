// Page state, rendering and input. The state is in the URL fragment, so it survives a reload.

const PAGE_SIZE = 48;
const VIEWS = ["photograph", "overlay", "heat"];
const DEFAULT_STATE = { tab: "patients", filter: "", search: "", page: "1", view: "overlay", exam: "", image: "" };
const REVISION_POLL_INTERVAL_MS = 400;
const viewer = getElement("viewer");
let state = readState();
let viewerRows = [];

function readState() {
  return { ...DEFAULT_STATE, ...Object.fromEntries(new URLSearchParams(location.hash.slice(1))) };
}

function formatUrl(changes) {
  const entries = Object.entries({ ...state, image: "", ...changes });
  return `#${new URLSearchParams(entries.filter(([name, value]) => value !== DEFAULT_STATE[name]))}`;
}

function updateState(changes) {
  state = { ...state, ...changes };
  history.replaceState(null, "", formatUrl(state));
  renderPage();
}

function goToPage(pageNumber) {
  updateState({ page: String(pageNumber) });
  scrollTo(0, 0);
}

function renderFilters(rows, labels) {
  const rowsByKind = Map.groupBy(rows, (row) => row.kind);
  const renderFilter = (kind, label, matchingRows) => {
    // Images without a patient are listed among the patients, but are not counted as patients.
    const unassignedCount = state.tab === "images" || kind === "unassigned" ? 0 : matchingRows.filter(({ exam }) => !exam.patient).length;
    const button = createButton(
      `button.${kind || "all"}`,
      () => updateState({ filter: kind, search: "", page: "1" }),
      `${label} `,
      createElement("b", (matchingRows.length - unassignedCount).toLocaleString("en")),
      unassignedCount && ` + ${formatCount(unassignedCount, "image")}`,
    );
    return Object.assign(button, { value: kind });
  };
  const kinds = Object.keys(labels).filter((kind) => rowsByKind.has(kind) || kind === state.filter);
  const filters = getElement("filters");
  const hadFocus = filters.contains(document.activeElement);
  filters.replaceChildren(renderFilter("", "All", rows), ...kinds.map((kind) => renderFilter(kind, labels[kind], rowsByKind.get(kind) ?? [])));
  markPressedButton(filters, state.search.trim() ? null : state.filter);
  if (hadFocus) filters.querySelector("[aria-pressed=true]")?.focus();
}

function renderNoMatch() {
  const search = state.search.trim();
  if (!search) return ["Nothing is listed here."];
  const buttons = findSimilarIds(search).map((id) => createButton("button", () => updateState({ search: id }), id));
  return [`No patient or file matches “${search}”.`, ...(buttons.length ? [" Similar ids: ", ...buttons] : [])];
}

function renderZoomableCard(row) {
  return renderImageCard(row, () => updateState({ image: row.image.path }));
}

function renderList() {
  const isImageTab = state.tab === "images";
  const allRows = isImageTab ? getImageRows() : patientRows;
  // A search ignores the filter, which would make a listed patient look absent.
  const rows = state.search.trim()
    ? searchRows(allRows, state.search)
    : allRows.filter((row) => !state.filter || row.kind === state.filter);
  const pageCount = Math.max(1, Math.ceil(rows.length / PAGE_SIZE));
  const pageNumber = Math.min(Math.max(Math.round(state.page) || 1, 1), pageCount);
  const pageRows = rows.slice((pageNumber - 1) * PAGE_SIZE, pageNumber * PAGE_SIZE);
  state.page = String(pageNumber);
  viewerRows = isImageTab ? rows : [];

  renderFilters(allRows, isImageTab ? STATUS_LABELS : OUTCOME_LABELS);
  getElement("cards").className = isImageTab ? "image-grid" : "patient-list";
  getElement("cards").replaceChildren(...pageRows.map(isImageTab ? renderZoomableCard : renderPatientCard));
  getElement("no-match").hidden = rows.length > 0;
  if (!rows.length) getElement("no-match").replaceChildren(...renderNoMatch());
  getElement("pagination").hidden = pageCount === 1;
  getElement("page").value = pageNumber;
  getElement("page-count").textContent = pageCount;
  getElement("previous").disabled = pageNumber === 1;
  getElement("next").disabled = pageNumber === pageCount;
}

function renderExam(exam) {
  viewerRows = exam.images.map((image) => ({ exam, image }));
  getElement("sheet-body").replaceChildren(...renderSheet(exam));
  getElement("exam-details").replaceChildren(...renderExamDetails(exam, viewerRows.map(renderZoomableCard)));
}

function renderViewer() {
  const row = viewerRows.find(({ image }) => image.path === state.image);
  if (!row) return viewer.close();
  viewer.replaceChildren(renderImageCard(row, () => viewer.close()));
  if (!viewer.open) viewer.showModal();
}

function applyView() {
  document.body.dataset.view = state.view;
  markPressedButton(getElement("views"), state.view);
}

function renderPage() {
  const exam = examsById.get(state.exam);
  if (!exam) state.exam = "";
  document.title = `${exam ? joinFacts(formatPatient(exam), exam.date) : "Referral list"} · pdrscan`;
  getElement("list").hidden = getElement("filters").hidden = Boolean(exam);
  getElement("exam").hidden = getElement("exam-actions").hidden = !exam;
  if (getElement("search").value !== state.search) getElement("search").value = state.search;
  markPressedButton(getElement("tabs"), state.tab);
  applyView();
  if (exam) renderExam(exam);
  else renderList();
  renderViewer();
}

/** Changes the view without rendering, so that a flicker keeps running. */
function selectView(view) {
  state.view = view;
  history.replaceState(null, "", formatUrl(state));
  applyView();
}

function stepViewer(step) {
  const index = viewerRows.findIndex(({ image }) => image.path === state.image) + step;
  if (!viewerRows[index]) return;
  const page = state.exam ? state.page : String(Math.floor(index / PAGE_SIZE) + 1);
  updateState({ image: viewerRows[index].image.path, page });
}

function closeExam() {
  const examId = state.exam;
  location.hash = formatUrl({ exam: "" });
  addEventListener("hashchange", () => focusExamLink(examId), { once: true });
}

function focusExamLink(examId) {
  const url = formatUrl({ exam: examId });
  [...document.querySelectorAll("#cards a")].find((link) => link.getAttribute("href") === url)?.focus();
}

function handleKey(event) {
  if (event.target.matches("input") || event.ctrlKey || event.metaKey || event.altKey) return;
  const step = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
  if (VIEWS[event.key - 1]) selectView(VIEWS[event.key - 1]);
  else if (step && viewer.open) stepViewer(step);
  else if (step && !state.exam) goToPage(Number(state.page) + step);
  else if (event.key === "Escape" && state.exam && !viewer.open) closeExam();
}

function formatTotals() {
  const patientCount = patientRows.filter(({ exam }) => exam.patient).length;
  const unassignedCount = patientRows.length - patientCount;
  const imageCount = exams.reduce((sum, exam) => sum + exam.images.length, 0);
  const examCount = exams.filter((exam) => exam.patient && exam.images.length).length;
  const imageText = formatCount(imageCount, "image") + (unassignedCount ? `, ${unassignedCount} without a patient` : "");
  return joinFacts(formatCount(patientCount, "patient"), formatCount(examCount, "exam"), imageText);
}

/** A `file:` page cannot fetch, so it polls a script, which sets `latestRevision`. */
function pollRevision() {
  const script = Object.assign(createElement("script"), { src: `report/revision.js?${Date.now()}` });
  script.onload = script.onerror = ({ type }) => {
    script.remove();
    if (type === "error") return;
    getElement("outdated").hidden = globalThis.latestRevision === revision;
    setTimeout(pollRevision, REVISION_POLL_INTERVAL_MS);
  };
  document.head.append(script);
}

for (const button of getElement("views").children) button.onclick = () => selectView(button.value);
for (const button of getElement("tabs").children) {
  button.onclick = () => updateState({ tab: button.value, filter: "", page: "1", exam: "" });
}
getElement("search").oninput = ({ target }) => updateState({ search: target.value, page: "1", exam: "" });
getElement("previous").onclick = () => goToPage(Number(state.page) - 1);
getElement("next").onclick = () => goToPage(Number(state.page) + 1);
getElement("page").onchange = ({ target }) => goToPage(target.value);
getElement("back").onclick = closeExam;
getElement("print").onclick = () => print();
getElement("reload").onclick = () => location.reload();
viewer.onclick = ({ target }) => target === viewer && viewer.close();
viewer.onclose = () => state.image && !viewer.open && updateState({ image: "" });
addEventListener("keydown", handleKey);
addEventListener("hashchange", () => {
  state = { ...readState(), view: state.view };
  updateState({});
  if (state.exam) scrollTo(0, 0);
});
getElement("totals").textContent = formatTotals();
renderPage();
setTimeout(pollRevision, REVISION_POLL_INTERVAL_MS);
