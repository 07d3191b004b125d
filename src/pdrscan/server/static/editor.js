// Editing the open image's reading: class, grade, comment and masks.
import { createElement, createSwatch, getElement, setPressedButton } from "./dom.js";
import { EMPTY_CONTENT } from "./draft.js";
import { DISPLAY_NAMES, MODE_NAMES, formatDecision, formatIdentity, formatPercent, getFileName, getUrgency, joinParts } from "./format.js";
import { getOuterRings, intersectsMask } from "./shapes.js";
import { showNotice } from "./status.js";
import { Tools } from "./tools.js";

const GRADER_COLOURS = ["#ffe14d", "#00e5ff", "#c59bff", "#ffffff"];

export class Editor {
  lesions = []; // each: { name, display_name, colour }
  allowedGrades = {}; // by category
  hiddenLesionNames = new Set();
  isOverlayVisible = true;
  isLocked = true; // while another image is loading
  caseData = null;
  draft = null;

  constructor(viewer, { onEdit, onShapeChange }) {
    Object.assign(this, { viewer, onEdit });
    this.tools = new Tools(viewer, {
      canEdit: () => this.canEdit,
      onShapeFinished: (shape) => this.addShape(shape),
      onChange: () => {
        viewer.requestPaint();
        onShapeChange();
      },
    });
    viewer.getLayers = () => this.getLayers();
    getElement("comment").oninput = (event) => this.applyChanges({ comment: event.target.value }, { isUndoable: false });
  }

  get canEdit() {
    return Boolean(this.draft) && !this.isLocked;
  }

  // The class that Enter saves: the grader's own, else the model's unless it contradicts the grader's grade or NV mask.
  get suggestedCategory() {
    if (!this.draft) return "";
    const { category, grade, masks } = this.draft.content;
    const modelCategory = this.caseData.suggested_category;
    const contradictsGrade = grade !== null && !this.allowedGrades[modelCategory].includes(grade);
    const contradictsMask = masks.nv && Boolean(masks.nv.length) !== (modelCategory === "active_nv");
    return category || (contradictsGrade || contradictsMask ? "" : modelCategory);
  }

  configureRun({ lesions, allowed_grades: allowedGrades }) {
    Object.assign(this, { lesions, allowedGrades });
    this.selectedLesion = lesions.find(({ name }) => name === this.selectedLesion?.name) ?? lesions[0];
    getElement("lesions").replaceChildren(...lesions.map((lesion) => this.createLesionControls(lesion)));
    this.renderDraft();
  }

  setLocked(isLocked) {
    this.isLocked = isLocked;
    getElement("comment").readOnly = !this.canEdit;
  }

  // `caseData` and `draft` are null if the image cannot be displayed, and `row` too if none is selected.
  openCase(row, caseData, draft) {
    Object.assign(this, { caseData, draft, regionIndex: -1 });
    const result = caseData?.result;
    Object.assign(getElement("image-name"), { textContent: row ? getFileName(row.image) : "", title: row?.image ?? "" });
    getElement("identity").textContent = row ? formatIdentity(row) : "";
    getElement("remove-upload").hidden = !row?.is_upload;
    getElement("reading").hidden = !draft;
    const urgency = result ? getUrgency(result) : "";
    getElement("model-result").className = urgency;
    getElement("flag").textContent = DISPLAY_NAMES[urgency] ?? "";
    getElement("score").textContent = joinParts(
      result?.p_pdr != null && `PDR ${formatPercent(result.p_pdr)}`,
      result?.grade != null && `grade ${result.grade}`,
    );
    getElement("reason").textContent = result?.reason ?? "";
    for (const button of getElement("categories").children) {
      button.lastElementChild.textContent = formatPercent(result?.[`p_${button.dataset.category}`]);
    }
    const otherReadings = caseData?.other_readings ?? [];
    getElement("other-readings").replaceChildren(...otherReadings.map((reading, index) => this.createReadingCard(reading, index)));
    this.renderDraft();
  }

  applyChanges(changes, options) {
    if (!this.canEdit) return;
    this.draft.applyChanges(changes, options);
    this.onEdit(this.draft);
    this.renderDraft();
  }

  undoEdit() {
    if (this.tools.vertices.length) return this.tools.removeLastVertex();
    if (!this.canEdit) return;
    this.draft.undoChanges();
    this.onEdit(this.draft);
    this.renderDraft();
  }

  // A grade that contradicts the new class is removed.
  setCategory(category) {
    const { grade } = this.draft.content;
    this.applyChanges({ category, grade: this.allowedGrades[category].includes(grade) ? grade : null });
  }

  toggleGrade(grade) {
    this.applyChanges({ grade: grade === this.draft?.content.grade ? null : grade });
  }

  selectNextGrade() {
    if (!this.canEdit) return;
    const grades = this.allowedGrades[this.draft.content.category];
    this.applyChanges({ grade: grades[grades.indexOf(this.draft.content.grade) + 1] ?? null });
  }

  withdrawReading() {
    this.tools.cancelShape();
    this.applyChanges(EMPTY_CONTENT);
  }

  // The grader's mask if there is one, otherwise the model's outline.
  getShapes(lesionName) {
    const modelRings = this.caseData?.result?.outlines[lesionName];
    return this.draft?.content.masks[lesionName] ?? (modelRings?.length ? [{ tool: "model", rings: modelRings, radius: 0 }] : []);
  }

  // Sets the selected lesion's mask; `undefined` removes it from the reading, which restores the model's outline.
  setMask(shapes) {
    if (!this.canEdit) return;
    const masks = { ...this.draft.content.masks, [this.selectedLesion.name]: shapes };
    if (!shapes) delete masks[this.selectedLesion.name];
    this.revealSelectedLesion();
    this.applyChanges({ masks });
  }

  acceptMask() {
    this.tools.finishShape();
    this.setMask(this.getShapes(this.selectedLesion.name));
  }

  addShape(shape) {
    const shapes = this.getShapes(this.selectedLesion.name);
    if (shape.tool === "eraser" && !intersectsMask(shape, shapes, this.viewer.imageSize)) {
      return showNotice(`Nothing erased: the selected lesion is ${this.selectedLesion.display_name}. L selects another.`);
    }
    this.setMask([...shapes, shape]);
  }

  selectLesion(lesion) {
    this.tools.finishShape();
    this.selectedLesion = lesion;
    this.renderDraft();
  }

  selectNextLesion() {
    this.selectLesion(this.lesions[(this.lesions.indexOf(this.selectedLesion) + 1) % this.lesions.length]);
  }

  revealSelectedLesion() {
    this.isOverlayVisible = true;
    this.hiddenLesionNames.delete(this.selectedLesion.name);
  }

  setOverlayVisible(isVisible) {
    this.isOverlayVisible = isVisible;
    this.renderDraft();
  }

  get visibleLesions() {
    return this.lesions.filter(({ name }) => !this.hiddenLesionNames.has(name));
  }

  zoomToNextRegion() {
    const regions = this.visibleLesions.flatMap((lesion) => {
      const otherShapes = (this.caseData?.other_readings ?? []).flatMap(({ masks }) => masks[lesion.name] ?? []);
      const shapes = [...this.getShapes(lesion.name), ...otherShapes].filter(({ tool }) => tool !== "eraser");
      return shapes.flatMap(({ rings }) => getOuterRings(rings)).map((ring) => ({ lesion, ring }));
    });
    if (!regions.length) return showNotice("Nothing is outlined.");
    this.regionIndex = (this.regionIndex + 1) % regions.length;
    const { lesion, ring } = regions[this.regionIndex];
    this.selectLesion(lesion);
    this.viewer.zoomToRing(ring);
    showNotice(`Region ${this.regionIndex + 1} of ${regions.length}: ${lesion.display_name}`);
  }

  // Bottom layer first. Where graders outlined the selected lesion, colours identify graders, so other lesions are omitted.
  getLayers() {
    if (!this.draft || !this.isOverlayVisible) return [];
    const selectedName = this.selectedLesion.name;
    const graderLayers = this.caseData.other_readings
      .map((reading, index) => ({ colour: getGraderColour(index), shapes: reading.masks[selectedName] ?? [] }))
      .filter(({ shapes }) => shapes.length && !this.hiddenLesionNames.has(selectedName))
      // Decreasing widths keep coincident outlines visible.
      .map((layer, index, layers) => ({ ...layer, outlineWidth: 2 * (layers.length - index) + 1 }));
    const lesionLayers = (graderLayers.length ? [this.selectedLesion] : this.visibleLesions).map(({ name, colour }) => {
      const openStrokes = name === selectedName && this.tools.stroke ? [this.tools.stroke] : [];
      return { colour, shapes: [...this.getShapes(name), ...openStrokes] };
    });
    return [...graderLayers, ...lesionLayers.toReversed()];
  }

  renderDraft() {
    const { category, grade, comment } = this.draft?.content ?? EMPTY_CONTENT;
    setPressedButton("categories", "category", category);
    for (const button of getElement("categories").children) {
      button.classList.toggle("suggested", button.dataset.category === this.suggestedCategory);
    }
    setPressedButton("grades", "grade", grade);
    for (const button of getElement("grades").querySelectorAll("button")) {
      button.disabled = !this.allowedGrades[category]?.includes(Number(button.dataset.grade));
    }
    if (getElement("comment").value !== comment) getElement("comment").value = comment;
    getElement("withdraw").disabled = this.draft?.isEmpty ?? true;
    this.lesions.forEach((lesion, index) => {
      const [checkbox, button] = getElement("lesions").children[index].children;
      checkbox.checked = !this.hiddenLesionNames.has(lesion.name);
      button.ariaPressed = lesion === this.selectedLesion;
      button.lastElementChild.textContent = this.formatMaskState(lesion.name);
    });
    const isOverlayOff = !this.isOverlayVisible || this.viewer.opacity === 0;
    const hiddenNames = this.lesions.filter(({ name }) => this.hiddenLesionNames.has(name)).map((lesion) => lesion.display_name);
    const hiddenText = hiddenNames.length ? `Hidden: ${hiddenNames.join(", ")}` : "";
    getElement("overlay-state").textContent = isOverlayOff ? "Outlines are hidden" : hiddenText;
    this.viewer.requestPaint();
  }

  formatMaskState(lesionName) {
    const shapes = this.getShapes(lesionName);
    if (!this.draft?.content.masks[lesionName]) return shapes.length ? "model's" : "";
    if (!shapes.length) return "✓ absent";
    return shapes.every(({ tool }) => tool === "model") ? "✓ accepted" : "✓ drawn";
  }

  createLesionControls(lesion) {
    const setVisibility = (event) => {
      this.hiddenLesionNames[event.target.checked ? "delete" : "add"](lesion.name);
      this.renderDraft();
    };
    return createElement(
      "div",
      {},
      createElement("input", { type: "checkbox", ariaLabel: `Show ${lesion.display_name}`, onchange: setVisibility }),
      createElement("button", { onclick: () => this.selectLesion(lesion) }, createSwatch(lesion.colour), lesion.display_name, createElement("span", {})),
    );
  }

  createReadingCard(reading, index) {
    const maskNames = this.lesions
      .filter(({ name }) => reading.masks[name])
      .map(({ name, display_name: displayName }) => (reading.masks[name].length ? displayName : `no ${displayName}`));
    const copyMasks = () => this.applyChanges({ masks: { ...this.draft.content.masks, ...reading.masks } });
    const copyButton = createElement("button", { onclick: copyMasks }, `Copy outlines: ${maskNames.join(", ")}`);
    return createElement(
      "div",
      { className: "stack" },
      createElement("div", {}, createSwatch(getGraderColour(index)), ` ${reading.grader}: `, createElement("b", {}, formatDecision(reading) || "no class")),
      createElement("div", { className: "dim" }, joinParts(MODE_NAMES[reading.mode], reading.comment)),
      ...(maskNames.length ? [copyButton] : []),
    );
  }
}

const getGraderColour = (index) => GRADER_COLOURS[index % GRADER_COLOURS.length];
