// The reading loop: sign in, open an image, record a decision, save it and advance.
import { showAgreement } from "./agreement.js";
import * as api from "./api.js";
import { getElement, setPressedButton } from "./dom.js";
import { Draft, EMPTY_CONTENT, SaveState } from "./draft.js";
import { Editor } from "./editor.js";
import { renderThumbnails, showComparison } from "./exams.js";
import { MODE_NAMES, formatCount, formatDecision, getFileName } from "./format.js";
import { SaveQueue } from "./save_queue.js";
import { StatusBar, showNotice } from "./status.js";
import { Viewer } from "./viewer.js";
import { Worklist } from "./worklist.js";

const VIEWS = ["colour", "red_free", "enhanced"];
const POLL_INTERVAL_MS = 1000;
// Longer than the gap within a double click or double key press, shorter than any look at an image.
const MIN_VIEWING_TIME_MS = 400;
// Statuses that concern one image. Any other failure means that the server is unavailable.
const IMAGE_ERROR_STATUSES = [404, 410, 422, 500];
const PREFETCH_OFFSETS = [1, 2];

export class Workbench {
  // Replaced at each sign-in, so a late response for an earlier session is recognized by identity.
  session = null; // { reader: { grader, mode }, revision, initialKey, refreshPromise }
  navigationId = 0; // incremented to invalidate the navigation in progress
  openRow = null;
  gradableFrom = Infinity; // timestamp from which the open image accepts a class
  view = VIEWS[0];

  constructor() {
    this.viewer = new Viewer(getElement("canvas"));
    this.viewer.onPreviewMagnified = () => this.reportErrors(this.loadFullSizeImage());
    this.saveQueue = new SaveQueue({
      onStateChange: () => this.renderStatus(),
      onSaved: () => this.refreshWorklist(),
    });
    this.statusBar = new StatusBar({
      onRetry: (draft) => this.saveQueue.saveDraft(draft),
      onOverwrite: (draft) => this.reportErrors(this.saveQueue.overwriteReading(draft)),
      onDiscard: (draft) => this.discardDraft(draft),
    });
    this.editor = new Editor(this.viewer, {
      onEdit: (draft) => this.saveQueue.markEdited(draft),
      onShapeChange: () => this.renderStatus(),
    });
    this.worklist = new Worklist({
      onOpen: (key) => this.openImage(key),
      onControlsChange: () => this.storeSession(),
    });
    this.editor.tools.selectTool("pan");
    this.displayImage(null);
    setPressedButton("views", "view", this.view);
    setInterval(() => this.session?.refreshPromise || this.refreshWorklist(), POLL_INTERVAL_MS);
  }

  get hasUnsavedWork() {
    return this.saveQueue.pendingDrafts.size > 0 || this.editor.tools.hasOpenShape;
  }

  startSession({ reader, controls, key }) {
    this.session = { reader, revision: "", initialKey: key };
    const defaultFilter = reader.mode === "adjudicating" ? "disputed" : "all";
    this.worklist.controls = controls ?? { search: "", filter: defaultFilter, order: "urgent" };
    document.body.dataset.mode = reader.mode;
    getElement("reader").textContent = `${reader.grader} · ${MODE_NAMES[reader.mode]}`;
    this.storeSession();
    this.refreshWorklist();
  }

  // Removes everything that the reader saw from the page, since the next reader may be blind.
  endSession() {
    this.saveOpenDraft();
    this.session = null;
    this.navigationId++;
    sessionStorage.removeItem("session");
    delete document.body.dataset.mode;
    this.displayImage(null);
    this.worklist.updateRows([], true);
    for (const id of ["reader", "notice", "agreement-tables", "comparison-exams"]) getElement(id).replaceChildren();
    for (const source of Object.keys(this.statusBar.errors)) this.setError(source, "");
  }

  storeSession() {
    const { reader, initialKey } = this.session;
    sessionStorage.setItem("session", JSON.stringify({ reader, controls: this.worklist.controls, key: this.openRow?.key ?? initialKey }));
  }

  // Fetches the rows that changed since the last call. Calls are serialized, so revisions apply in order.
  async refreshWorklist() {
    const session = this.session;
    if (!session) return;
    while (session.refreshPromise) await session.refreshPromise;
    session.refreshPromise = this.fetchChanges(session).finally(() => (session.refreshPromise = null));
    await session.refreshPromise;
  }

  async fetchChanges(session) {
    const response = await api.fetchWorklist(session.reader, session.revision).catch((error) => error);
    if (session !== this.session) return;
    if (response instanceof Error) return this.setError("connection", `${response.message}. Retrying.`);
    this.setError("connection", "");
    this.setError("outputs", response.output_error);
    getElement("run-unfinished").hidden = response.is_run_finished;
    const previousRowCount = this.worklist.rowsByKey.size;
    const isFirstResponse = !session.revision;
    session.revision = response.revision;
    if (response.is_complete || response.rows.length) this.worklist.updateRows(response.rows, response.is_complete);
    if (response.is_complete) {
      document.title = `${response.run_name} · pdrscan review`;
      this.editor.configureRun(response);
      const imageHashes = new Set(response.rows.map((row) => row.sha256));
      this.saveQueue.restoreDrafts((sha256) => imageHashes.has(sha256));
    }
    const newRowCount = this.worklist.rowsByKey.size - previousRowCount;
    if (newRowCount > 0 && !isFirstResponse) showNotice(`${formatCount(newRowCount, "new image")} in the run.`);
    if (!this.openRow && !this.editor.isLocked) {
      const { listedRows, rowsByKey } = this.worklist;
      const row = rowsByKey.get(session.initialKey) ?? listedRows.find((candidate) => !candidate.own_category) ?? listedRows[0];
      if (row || isFirstResponse) this.openImage(row?.key);
    }
  }

  // The open image stays displayed, locked, until the next one has loaded, and stays open if the server is unreachable.
  async openImage(key) {
    const savePromise = this.saveOpenDraft();
    const navigationId = this.beginNavigation();
    const row = this.worklist.rowsByKey.get(key);
    this.worklist.selectRow(key);
    if (!row) {
      this.displayImage(null);
      return showNotice("No image matches.");
    }
    const { reader } = this.session;
    // Looked up before the request, whose response could predate this draft's save.
    const pendingDraft = this.saveQueue.findDraft(reader, row.sha256);
    const view = this.view;
    try {
      const [caseData, preview] = await Promise.all([api.fetchCase(key, reader), api.getPreview(row.sha256, view), savePromise]);
      if (navigationId !== this.navigationId) return;
      const draft = pendingDraft && !pendingDraft.isDiscarded ? pendingDraft : createDraft(reader, row, caseData.own_reading);
      this.displayImage(row, caseData, preview, draft);
      if (view !== this.view) this.selectView(this.view);
    } catch (error) {
      if (navigationId !== this.navigationId) return;
      if (IMAGE_ERROR_STATUSES.includes(error.status)) {
        this.displayImage(row);
        this.setError("action", error.message);
      } else {
        this.worklist.selectRow(this.openRow?.key);
        this.unlockEditor();
        this.setError("connection", `${error.message}. Retrying.`);
      }
    }
    for (const offset of PREFETCH_OFFSETS) {
      const nextRow = this.worklist.getAdjacentRow(offset);
      if (nextRow) api.getPreview(nextRow.sha256, this.view);
    }
  }

  openAdjacentImage(offset) {
    const row = this.worklist.getAdjacentRow(offset);
    if (row) this.openImage(row.key);
  }

  beginNavigation() {
    this.editor.setLocked(true);
    this.setGradableFrom(Infinity);
    return ++this.navigationId;
  }

  displayImage(row, caseData = null, preview = null, draft = null) {
    this.openRow = row;
    if (row) this.session.initialKey = undefined;
    this.fullSizeRequest = null;
    this.setError("action", caseData?.is_result_unverified ? "This file may have changed since it was screened. Screen it again." : "");
    this.editor.openCase(row, caseData, draft);
    renderThumbnails(caseData?.exams ?? [], this.examOptions);
    this.viewer.image = preview;
    if (caseData) {
      Object.assign(this.viewer, { imageSize: [caseData.width, caseData.height], fieldBox: caseData.field_box });
      this.viewer.zoomToField();
    }
    this.unlockEditor();
    if (this.session) this.storeSession();
  }

  // The viewing time counts from the frame that paints the image.
  unlockEditor() {
    const navigationId = this.navigationId;
    this.editor.setLocked(false);
    this.setGradableFrom(Infinity);
    requestAnimationFrame(() => {
      if (navigationId === this.navigationId && this.editor.draft) this.setGradableFrom(performance.now() + MIN_VIEWING_TIME_MS);
    });
  }

  setGradableFrom(timestamp) {
    this.gradableFrom = timestamp;
    clearTimeout(this.gradableTimer);
    getElement("categories").ariaDisabled = true;
    if (timestamp === Infinity) return;
    this.gradableTimer = setTimeout(() => (getElement("categories").ariaDisabled = false), timestamp - performance.now() + 1);
  }

  // `event.timeStamp` is the time of the input, so an event that was queued during loading is rejected too.
  async chooseCategory(category, event) {
    if (event.timeStamp < this.gradableFrom || event.repeat || event.detail > 1) return;
    if (!category) return showNotice("Choose a class with the keys 1 to 5.");
    const draft = this.editor.draft;
    this.editor.tools.finishShape();
    this.editor.setCategory(category);
    const navigationId = this.beginNavigation();
    await this.saveQueue.saveDraft(draft);
    if (navigationId !== this.navigationId) return;
    if (draft.state !== SaveState.SAVED) {
      showNotice("");
      return this.unlockEditor();
    }
    const savedText = `Saved ${draft.imageName}: ${formatDecision(draft.content)}.`;
    const nextRow = this.worklist.getAdjacentRow(1);
    showNotice(nextRow ? savedText : `${savedText} This is the end of the list.`);
    if (nextRow) await this.openImage(nextRow.key);
    else this.unlockEditor();
  }

  async saveOpenDraft() {
    this.editor.tools.finishShape();
    if (this.editor.draft) await this.saveQueue.saveDraft(this.editor.draft);
  }

  withdrawReading() {
    if (!this.editor.canEdit) return;
    this.editor.withdrawReading();
    this.saveOpenDraft();
    showNotice("Reading withdrawn. Z restores it.");
  }

  discardDraft(draft) {
    this.saveQueue.discardDraft(draft);
    if (draft !== this.editor.draft) return;
    const { key } = this.openRow;
    this.editor.tools.cancelShape();
    this.displayImage(null);
    this.openImage(key);
  }

  async selectView(view) {
    this.view = view;
    setPressedButton("views", "view", view);
    const { caseData } = this.editor;
    if (!caseData) return;
    renderThumbnails(caseData.exams, this.examOptions);
    const preview = await this.reportErrors(api.getPreview(caseData.sha256, view));
    if (!preview || caseData !== this.editor.caseData || view !== this.view) return;
    this.viewer.image = preview;
    this.fullSizeRequest = null;
    this.viewer.requestPaint();
  }

  selectNextView() {
    this.selectView(VIEWS[(VIEWS.indexOf(this.view) + 1) % VIEWS.length]);
  }

  async loadFullSizeImage() {
    if (this.fullSizeRequest) return;
    const request = (this.fullSizeRequest = api.fetchImage(this.editor.caseData.sha256, this.view, true));
    const image = await request.catch((error) => {
      if (request === this.fullSizeRequest) throw new Error(`Only the preview is displayed. ${error.message}.`);
    });
    if (request !== this.fullSizeRequest) return;
    this.viewer.image = image;
    this.viewer.requestPaint();
  }

  get examOptions() {
    return { currentKey: this.openRow?.key, view: this.view, onOpen: (key) => this.openImage(key) };
  }

  showComparison() {
    if (!getElement("compare").disabled) showComparison(this.editor.caseData.exams, this.examOptions);
  }

  async showAgreement() {
    const session = this.session;
    const agreements = await this.reportErrors(api.fetchAgreement());
    if (agreements && session === this.session) showAgreement(agreements, this.editor.lesions);
  }

  async uploadFiles(files) {
    const session = this.session;
    if (!session) return;
    this.saveOpenDraft();
    const navigationId = this.navigationId;
    const content = this.editor.draft?.content;
    const uploads = [];
    const errorMessages = [];
    for (const file of files) {
      if (session === this.session) showNotice(`Screening ${file.name}`);
      await api.postUpload(file).then((upload) => uploads.push(upload), (error) => errorMessages.push(error.message));
    }
    await this.refreshWorklist();
    if (session !== this.session) return;
    const isGraderIdle = navigationId === this.navigationId && content === this.editor.draft?.content && !this.editor.tools.hasOpenShape;
    if (uploads.length && isGraderIdle) await this.openImage(uploads.at(-1).key);
    if (session !== this.session) return;
    const duplicateCount = uploads.filter((upload) => upload.is_duplicate).length;
    const duplicateText = duplicateCount ? ` ${duplicateCount} already in the run.` : "";
    showNotice(`Added ${uploads.length - duplicateCount} of ${formatCount(files.length, "file")}.${duplicateText}`);
    if (errorMessages.length) this.setError("action", errorMessages.join(" "));
  }

  async removeUpload() {
    const { key, image } = this.openRow;
    if (!confirm(`Remove ${getFileName(image)} from the run and from its referral list?`)) return;
    const session = this.session;
    await this.saveOpenDraft();
    const nextRow = this.worklist.getAdjacentRow(1) ?? this.worklist.getAdjacentRow(-1);
    await api.deleteUpload(key);
    await this.refreshWorklist();
    if (session !== this.session) return;
    await this.openImage(nextRow?.key);
    showNotice(`Removed ${getFileName(image)}.`);
  }

  // Resolves to undefined if `promise` rejects.
  reportErrors(promise) {
    const session = this.session;
    return promise.catch((error) => {
      if (session === this.session) this.setError("action", error.message);
    });
  }

  setError(source, message) {
    this.statusBar.errors[source] = message;
    this.renderStatus();
  }

  renderStatus() {
    this.statusBar.renderStatus([...this.saveQueue.pendingDrafts.values()], this.session?.reader, this.editor.tools.hasOpenShape);
  }
}

function createDraft(reader, row, ownReading) {
  const { category, grade, comment, masks } = ownReading ?? EMPTY_CONTENT;
  return new Draft({
    target: { ...reader, key: row.key, sha256: row.sha256 },
    imageName: getFileName(row.image),
    replaces: ownReading?.id ?? null,
    content: { category, grade, comment, masks },
  });
}
