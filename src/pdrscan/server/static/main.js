// Entry point: sign-in, and the bindings of buttons, keys and dropped files.
import { getElement } from "./dom.js";
import { Workbench } from "./workbench.js";

const workbench = new Workbench();
const { editor, viewer } = workbench;
const { tools } = editor;
const signInForm = getElement("sign-in").querySelector("form");

function showSignIn() {
  workbench.endSession();
  signInForm.grader.value = localStorage.getItem("grader") ?? "";
  signInForm.mode.value = localStorage.getItem("mode") ?? "assisted";
  getElement("sign-in").showModal();
}

signInForm.onsubmit = () => {
  const reader = { grader: signInForm.grader.value.trim(), mode: signInForm.mode.value };
  localStorage.setItem("grader", reader.grader);
  localStorage.setItem("mode", reader.mode);
  workbench.startSession({ reader });
};
// Closing the dialog returns the focus to the button that opened it.
getElement("sign-in").onclose = () => (workbench.session ? getElement("reader").blur() : showSignIn());

// By element id.
const BUTTON_ACTIONS = {
  reader: showSignIn,
  "show-agreement": () => workbench.showAgreement(),
  "next-region": () => editor.zoomToNextRegion(),
  fit: () => viewer.zoomToField(),
  compare: () => workbench.showComparison(),
  "remove-upload": () => workbench.reportErrors(workbench.removeUpload()),
  accept: () => editor.acceptMask(),
  clear: () => editor.setMask([]),
  reset: () => editor.setMask(undefined),
  undo: () => editor.undoEdit(),
  save: () => workbench.saveOpenDraft(),
  withdraw: () => workbench.withdrawReading(),
};
const categoryKeyActions = [...getElement("categories").children].map((button, index) => [
  index + 1,
  (event) => workbench.chooseCategory(button.dataset.category, event),
]);
const KEY_ACTIONS = {
  ...Object.fromEntries(categoryKeyActions),
  enter: (event) => (tools.hasOpenShape ? tools.finishShape() : workbench.chooseCategory(editor.suggestedCategory, event)),
  escape: () => tools.cancelShape(),
  arrowright: () => workbench.openAdjacentImage(1),
  arrowdown: () => workbench.openAdjacentImage(1),
  arrowleft: () => workbench.openAdjacentImage(-1),
  arrowup: () => workbench.openAdjacentImage(-1),
  h: () => tools.selectTool("pan"),
  b: () => tools.selectTool("brush"),
  e: () => tools.selectTool("eraser"),
  p: () => tools.selectTool("polygon"),
  "[": () => tools.scaleBrush(0.8),
  "]": () => tools.scaleBrush(1.25),
  v: () => workbench.selectNextView(),
  l: () => editor.selectNextLesion(),
  o: () => editor.setOverlayVisible(!editor.isOverlayVisible),
  g: () => editor.selectNextGrade(),
  m: () => getElement("comment").focus(),
  n: BUTTON_ACTIONS["next-region"],
  f: BUTTON_ACTIONS.fit,
  t: BUTTON_ACTIONS.compare,
  a: BUTTON_ACTIONS.accept,
  c: BUTTON_ACTIONS.clear,
  r: BUTTON_ACTIONS.reset,
  z: BUTTON_ACTIONS.undo,
  s: BUTTON_ACTIONS.save,
};

// In the capture phase, so that a dialog which the button opens does not return the focus to it.
addEventListener("click", (event) => {
  const isPointerClick = event.detail > 0;
  if (isPointerClick) event.target.closest("button, [type=checkbox], [type=range]")?.blur();
}, { capture: true });

addEventListener("click", (event) => {
  const button = event.target.closest("button");
  if (!button) return;
  const { tool, view, category, grade } = button.dataset;
  if (tool) tools.selectTool(tool);
  if (view) workbench.selectView(view);
  if (category) workbench.chooseCategory(category, event);
  if (grade) editor.toggleGrade(Number(grade));
  BUTTON_ACTIONS[button.id]?.();
});

addEventListener("keydown", (event) => {
  const key = event.key?.toLowerCase();
  const { target } = event;
  const hasModifier = event.ctrlKey || event.metaKey;
  if (document.querySelector("dialog[open]") || event.altKey) return;
  if (target.matches("textarea, select, [type=search]") && !(hasModifier && key === "s")) {
    if (key === "escape") target.blur();
    return;
  }
  if (key === "enter" && target.matches("button, input")) {
    // Enter belongs to the focused control, once: auto-repeat would grade image after image.
    if (event.repeat) event.preventDefault();
    return;
  }
  const isSliderKey = target.matches("[type=range]") && key.startsWith("arrow");
  if (!KEY_ACTIONS[key] || isSliderKey || (hasModifier && !["z", "s"].includes(key))) return;
  event.preventDefault();
  KEY_ACTIONS[key](event);
});

getElement("opacity").oninput = (event) => {
  viewer.opacity = event.target.value / 100;
  editor.setOverlayVisible(true);
};
addEventListener("dragover", (event) => event.preventDefault());
addEventListener("drop", (event) => {
  event.preventDefault();
  if (event.dataTransfer.files.length) workbench.uploadFiles([...event.dataTransfer.files]);
});
addEventListener("beforeunload", (event) => {
  workbench.saveOpenDraft();
  if (workbench.hasUnsavedWork) event.preventDefault();
});
// Also fires where beforeunload does not, as when a tablet discards the tab.
addEventListener("pagehide", () => workbench.saveOpenDraft());

const storedSession = JSON.parse(sessionStorage.getItem("session"));
if (storedSession) workbench.startSession(storedSession);
else showSignIn();
