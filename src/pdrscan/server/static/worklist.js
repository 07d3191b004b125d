// The image list, virtualized: only the rows in the viewport have DOM nodes.
import { createElement, getElement } from "./dom.js";
import { DISPLAY_NAMES, formatIdentity, formatPercent, getFileName, getUrgency } from "./format.js";

const ROW_HEIGHT = 44;
const CONTROL_IDS = ["search", "filter", "order"];
const URGENCY_ORDER = ["urgent", "review", "referable", "ungradable", "no_pdr_found"];
const FILTERS = {
  all: () => true,
  unread: (row) => !row.own_category,
  read: (row) => row.own_category,
  second: (row) => row.has_other_readings && !row.own_category,
  disputed: (row) => row.is_disputed,
  referable: (row) => row.is_referable,
};
const SORT_KEYS = {
  urgent: (row) => 2 * URGENCY_ORDER.indexOf(getUrgency(row)) - (row.p_pdr ?? 0),
  uncertain: (row) => (row.p_pdr == null ? 1 : Math.abs(row.p_pdr - 0.5)),
};

// A stable reordering that makes rows with equal keys adjacent. A row with an empty key stays alone.
const groupRows = (rows, getKey) => [...Map.groupBy(rows, (row) => getKey(row) || row).values()].flat();

export class Worklist {
  rowsByKey = new Map();
  listedRows = []; // filtered and sorted
  selectedKey = null;

  constructor({ onOpen, onControlsChange }) {
    this.onOpen = onOpen;
    getElement("list").onscroll = () => this.renderRows();
    new ResizeObserver(() => this.renderRows()).observe(getElement("list"));
    for (const id of CONTROL_IDS) {
      getElement(id)[id === "search" ? "oninput" : "onchange"] = (event) => {
        this.applyControls();
        if (id !== "search") event.target.blur();
        onControlsChange();
        if (id === "order" || this.selectedIndex < 0) onOpen(this.listedRows[0]?.key);
      };
    }
  }

  get controls() {
    return Object.fromEntries(CONTROL_IDS.map((id) => [id, getElement(id).value]));
  }

  set controls(values) {
    for (const id of CONTROL_IDS) getElement(id).value = values[id];
  }

  get selectedIndex() {
    return this.listedRows.findIndex((row) => row.key === this.selectedKey);
  }

  get unreadCount() {
    return this.listedRows.filter(FILTERS.unread).length;
  }

  // A listed row stays listed when it stops matching the filter, so that saving does not shift the list.
  updateRows(rows, isComplete) {
    if (isComplete) this.rowsByKey.clear();
    for (const row of rows) this.rowsByKey.set(row.key, row);
    this.applyControls(new Set(this.listedRows.map((row) => row.key)));
  }

  // Groups each patient's rows, by exam, at the index of that patient's first row.
  applyControls(retainedKeys = new Set()) {
    const { search, filter, order } = this.controls;
    const searchText = search.trim().toLowerCase();
    const matchesFilter = FILTERS[filter] ?? ((row) => row.flag === filter);
    const matchesSearch = (row) => !searchText || `${row.image}\n${row.patient}`.toLowerCase().includes(searchText);
    const getSortKey = SORT_KEYS[order];
    const rows = [...this.rowsByKey.values()]
      .filter((row) => retainedKeys.has(row.key) || (matchesFilter(row) && matchesSearch(row)))
      .sort((first, second) => getSortKey(first) - getSortKey(second));
    this.listedRows = groupRows(groupRows(rows, (row) => row.patient && `${row.patient}\n${row.date}`), (row) => row.patient);
    getElement("rows").style.height = `${this.listedRows.length * ROW_HEIGHT}px`;
    const rowCount = this.listedRows.length;
    getElement("progress").textContent = rowCount ? `${rowCount - this.unreadCount} of ${rowCount} read` : "";
    this.renderRows();
  }

  getAdjacentRow(offset) {
    return this.listedRows[this.selectedIndex + offset];
  }

  selectRow(key) {
    this.selectedKey = key;
    const list = getElement("list");
    const rowTop = this.selectedIndex * ROW_HEIGHT;
    const minScrollTop = rowTop + 3 * ROW_HEIGHT - list.clientHeight;
    if (rowTop >= 0) list.scrollTop = Math.min(Math.max(list.scrollTop, minScrollTop), rowTop);
    this.renderRows();
  }

  renderRows() {
    const list = getElement("list");
    const firstIndex = Math.floor(list.scrollTop / ROW_HEIGHT);
    const viewportRows = this.listedRows.slice(firstIndex, firstIndex + list.clientHeight / ROW_HEIGHT + 2);
    getElement("rows").replaceChildren(...viewportRows.map((row, offset) => this.createRowElement(row, firstIndex + offset)));
  }

  createRowElement(row, index) {
    const isSamePatient = row.patient && row.patient === this.listedRows[index - 1]?.patient;
    const readState = row.is_disputed ? "disputed" : row.own_category && `✓ ${DISPLAY_NAMES[row.own_category]}`;
    const element = createElement(
      "div",
      { className: `row ${getUrgency(row) ?? ""} ${isSamePatient ? "same-patient" : ""}`, role: "option", title: row.image },
      createElement("span", {}, getFileName(row.image)),
      createElement("span", {}, formatPercent(row.p_pdr)),
      createElement("span", { className: "dim" }, formatIdentity(row) || (DISPLAY_NAMES[getUrgency(row)] ?? "")),
      createElement("span", { className: "dim" }, readState),
    );
    element.onclick = () => this.onOpen(row.key);
    element.ariaSelected = row.key === this.selectedKey;
    element.style.top = `${index * ROW_HEIGHT}px`;
    return element;
  }
}
