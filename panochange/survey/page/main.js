// Connects the tabs, the list, the map, the viewer and the review, and keeps the URL current.

import { ChangesTab } from "./changes-tab.js";
import { showFacts, showStatusNote } from "./details.js";
import { createElement, getElement } from "./dom.js";
import { formatInteger } from "./format.js";

import { addKeyboardShortcuts } from "./keyboard.js";
import { VirtualList } from "./list.js";
import { SurveyMap } from "./map.js";
import { PairsTab, STATUS_LABELS } from "./pairs-tab.js";
import { ReviewControls } from "./review.js";
import { changes, changesById, classes, pairs } from "./survey.js";

import { PairViewer } from "./viewer.js";

const PAN_STEP_PX = 60;
const URL_UPDATE_DELAY_MS = 250; // browsers limit the rate of history.replaceState

const viewer = new PairViewer();
const list = new VirtualList(openItem);
const map = new SurveyMap(openItem);
const changesTab = new ChangesTab(viewer, map);
const pairsTab = new PairsTab(viewer, map);
const review = new ReviewControls(changesTab, {
  onUpdate: updateList,
  openChange: (change) => openTab(changesTab, change),
});
let tab = null;
let urlTimer = 0;

/** Make a tab the active one, and open `item`, by default the tab's last or first one. */
function openTab(newTab, item = newTab.selectedItem) {
  if (newTab !== tab) {
    if (tab) tab.isSideBySide = viewer.isSideBySide;
    tab = newTab;
    document.body.dataset.tab = tab.name;
    getElement("changes-tab").ariaPressed = tab === changesTab;
    getElement("pairs-tab").ariaPressed = tab === pairsTab;
    viewer.setSideBySide(tab.isSideBySide);
    updateList();
  }
  openItem(item ?? tab.items[0]);
}

/** Apply the active tab's filters and the decisions to everything but the images. */
function updateList() {
  tab.applyFilters();
  list.setItems(tab.items, tab);
  map.setMarkers(tab.createMarkers());
  review.showProgress();
  getElement("list-message").textContent = tab.items.length ? "" : tab.getEmptyMessage();

  updateDetails();
}

function updateDetails() {
  const item = tab.selectedItem;
  const index = tab.items.indexOf(item);
  const position = `${formatInteger(index + 1)} of ${formatInteger(tab.items.length)}`;
  getElement("position").textContent = index < 0 ? "not in the filtered list" : position;
  const { preceding, following } = tab.splitAtSelection();
  getElement("previous").disabled = !preceding.length;
  getElement("next").disabled = !following.length;
  document.body.classList.toggle("without-selection", !item);
  if (!item) return;
  tab.showDetails(item);
  if (tab === changesTab) review.showChange(item);
}

function openItem(item) {
  tab.selectedItem = item;
  list.selectItem(item);
  updateDetails();
  if (item) tab.showImages(item);
  else showEmptyState(tab.getEmptyMessage());
  clearTimeout(urlTimer);
  if (!item) return;
  urlTimer = setTimeout(() => history.replaceState(null, "", `#${item.id}`), URL_UPDATE_DELAY_MS);
}

function showEmptyState(message) {
  getElement("name").textContent = "Nothing is open";
  showStatusNote();
  showFacts({});
  viewer.showMessage(message);
  map.setSelection({});
}

function stepItem(step) {
  const { preceding, following } = tab.splitAtSelection();
  const item = step > 0 ? following.slice(0, step).at(-1) : preceding.slice(step)[0];
  if (item) openItem(item);
}

function handleFilterChange() {
  updateList();
  if (!tab.selectedItem) return openItem(tab.items[0]);
  list.selectItem(tab.selectedItem);
  viewer.drawOutlines();
}

/** Open the item that the URL names. A number is a pair's index from 1, as in earlier reports. */
function openLinkedItem() {
  const id = location.hash.slice(1);
  const pair = pairsTab.allItems.find((item) => item.id === id || `${item.index + 1}` === id);
  const hasListedChanges = changes.some((change) => changesTab.matchesClass(change));
  if (changesById.has(id)) return openTab(changesTab, changesById.get(id));
  if (pair) return openTab(pairsTab, pair);
  openTab(tab ?? (hasListedChanges ? changesTab : pairsTab));
  if (!id) return;
  // Opening another item in its place could be mistaken for the linked one.
  openItem(null);
  const message = `This survey has no change or pair with the id “${id}”.`;
  viewer.showMessage(`${message} The link may be from another survey, or from an earlier run.`);
}

function createShortcuts() {
  const ignoreRepeat = (action) => (event) => event.repeat || action();
  const common = {
    ArrowLeft: () => stepItem(-1),
    ArrowUp: () => stepItem(-1),
    ArrowRight: () => stepItem(1),
    ArrowDown: () => stepItem(1),
    PageUp: () => stepItem(-10),
    PageDown: () => stepItem(10),
    Home: () => stepItem(-Infinity),
    End: () => stepItem(Infinity),
    "Shift+ArrowLeft": () => viewer.pan([PAN_STEP_PX, 0]),
    "Shift+ArrowRight": () => viewer.pan([-PAN_STEP_PX, 0]),
    "Shift+ArrowUp": () => viewer.pan([0, PAN_STEP_PX]),
    "Shift+ArrowDown": () => viewer.pan([0, -PAN_STEP_PX]),
    "+": () => viewer.zoomIn(),
    "=": () => viewer.zoomIn(),
    "-": () => viewer.zoomOut(),
    0: () => viewer.zoomToBox(),
    Escape: () => viewer.zoomToBox(),
    " ": () => viewer.flipDates(),
    s: () => viewer.setSideBySide(!viewer.isSideBySide),
    o: () => viewer.toggleOutlines(),
    u: () => review.undo(),
    "Control+z": () => review.undo(),
    "?": () => getElement("help").showPopover(),
  };
  if (tab !== changesTab) return common;
  return {
    ...common,
    ...Object.fromEntries(classes.map((name, index) => [index + 1, () => review.setClass(name)])),
    c: ignoreRepeat(() => review.setReview("confirmed")),
    r: ignoreRepeat(() => review.setReview("rejected")),
    n: () => getElement("note").focus(),
    f: () => changesTab.stepFrame(1),
    "Shift+f": () => changesTab.stepFrame(-1),
  };
}

function initializeTabs() {
  for (const [target, label, count] of [
    [changesTab, "Changes", changes.length],
    [pairsTab, "Pairs", pairs.length],
  ]) {
    const button = getElement(`${target.name}-tab`);
    button.textContent = `${label} (${formatInteger(count)})`;
    button.onclick = () => openTab(target);
    for (const control of Object.values(target.controls)) control.oninput = handleFilterChange;
  }
}

/** Add a button for each status of pairs in which no change could be located. */
function addStatusButtons() {
  for (const status of ["no_match", "failed", "pending"]) {
    const count = pairsTab.statusCounts[status];
    if (!count) continue;
    const onclick = () => {
      pairsTab.controls.status.value = status;
      pairsTab.controls.search.value = "";
      pairsTab.applyFilters();
      openTab(pairsTab, pairsTab.items[0]);
      updateList();
    };
    const label = `${formatInteger(count)} ${STATUS_LABELS[status]}`;
    getElement("problems").append(createElement("button", { className: status, onclick }, label));
  }
}

document.body.classList.toggle("without-changes", !changes.length);
getElement("previous").onclick = () => stepItem(-1);
getElement("next").onclick = () => stepItem(1);
addEventListener("hashchange", openLinkedItem);
addKeyboardShortcuts(createShortcuts);
initializeTabs();
addStatusButtons();
openLinkedItem();
