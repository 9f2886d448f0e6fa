// Ties the worklist, the viewer, the panel and the gallery together, and to the keys.

import { Gallery } from "./gallery.js";
import { ask, byId, element, inTurn, saveMark, signature, undoMark } from "./page.js";
import { applies, drawButtons, drawFacts, drawRegions, JUDGEMENTS } from "./panel.js";
import { Viewer } from "./viewer.js";
import { Worklist } from "./worklist.js";

let worklist, slideKey, slide, regionKey;
const made = []; // the marks since the page was opened, to undo them from the last

const chooseRegion = inTurn((key) => goTo(key));
const viewer = new Viewer(inTurn((key) => ((regionKey = key), draw())), inTurn(addDrawn));
const gallery = new Gallery(inTurn(async (key, region) => (await openSlide(key), goTo(region))));
const chosenRegion = () => slide?.regions.find((region) => region.key === regionKey);
const say = (text) => (byId("saved").textContent = text);

function draw() {
  if (slide) {
    viewer.show(slide, regionKey);
    worklist.noteMarks(slide.regions.filter((region) => region.mark).length);
  }
  drawFacts(worklist.chosen, slide);
  drawRegions(slide, regionKey, chooseRegion);
}

function showTab(name) {
  for (const tab of ["slides", "gallery"]) {
    byId(tab).hidden = tab !== name;
    byId(`show-${tab}`).ariaPressed = tab === name;
  }
}

async function openSlide(key) {
  showTab("slides");
  [slideKey, slide, regionKey] = [key, null, null];
  worklist.choose(key);
  history.replaceState(null, "", `#${key}`);
  viewer.close("Opening…");
  say("");
  draw();
  try {
    slide = await ask(`slides/${key}`);
  } catch (error) {
    if (!worklist.chosen) history.replaceState(null, "", location.pathname);
    viewer.close(error.message);
    return;
  }
  await viewer.open(key, slide);
  draw();
}

function goTo(key) {
  regionKey = key;
  if (chosenRegion()) viewer.goTo(chosenRegion());
  draw();
}

function stepRegion(step) {
  const next = chosenRegion() ? slide.regions[slide.regions.indexOf(chosenRegion()) + step] : slide?.regions.at(step > 0 ? 0 : -1);
  if (next) return say(""), goTo(next.key);
  // A key that marks, pressed in the belief that this one had moved on, must not hit the same region.
  if (step > 0) goTo(null);
  say(step > 0 ? "That was the last detection. J opens the next image." : "This is the first detection.");
}

function addDrawn(region) {
  slide = { ...slide, regions: [...slide.regions.filter(({ ends }) => !ends), region] };
  regionKey = region.key;
  say("Mark this region with a key, or leave it: it is not saved until then.");
  draw();
}

async function stepSlide(step) {
  const next = worklist.neighbour(step);
  if (next) await openSlide(next.key);
}

async function mark(judgement) {
  const region = chosenRegion();
  if (!region) return say("Nothing was marked. Choose a detection first, with N.");
  const { region: key, mark: saved, replaced } = await saveMark(slideKey, region.ends ?? regionKey, judgement);
  if (region.ends) [slide, regionKey] = [await ask(`slides/${slideKey}`), key];
  chosenRegion().mark = saved;
  made.push({ slideKey, regionKey, ...saved });
  const instead = replaced ? `, in place of ${replaced.judgement} (${signature(replaced)})` : "";
  say(`Saved: ${slide.regions.indexOf(chosenRegion()) + 1} is ${judgement}${instead}. N goes on, and U undoes it.`);
  draw();
}

// The chosen region's mark; or, if it has none, the last one made.
async function undo() {
  const own = chosenRegion()?.mark;
  const last = own ? { slideKey, regionKey, ...own } : made.at(-1);
  if (!last) return say("There is nothing to undo. Choose a marked detection first.");
  made.splice(0, made.length, ...made.filter(({ id }) => id !== last.id));
  const { mark: standing } = await undoMark(last.id);
  if (last.slideKey !== slideKey) await openSlide(last.slideKey);
  goTo(last.regionKey);
  if (chosenRegion()) chosenRegion().mark = standing;
  const holds = standing ? ` It is now marked ${standing.judgement} (${signature(standing)}).` : "";
  say(`Undone: ${last.judgement}, on the chosen region of ${slide?.name}.${holds}`);
  draw();
}

let lastOpacity = byId("opacity").value;

function toggleHeatmap() {
  const slider = byId("opacity");
  [slider.value, lastOpacity] = slider.valueAsNumber ? [0, slider.value] : [lastOpacity, lastOpacity];
  viewer.draw();
}

const actions = {
  ...Object.fromEntries(Object.entries(JUDGEMENTS).map(([key, word]) => [key, () => applies(key, slide) && mark(word)])),
  u: undo,
  n: () => stepRegion(1),
  p: () => stepRegion(-1),
  j: () => stepSlide(1),
  k: () => stepSlide(-1),
  m: toggleHeatmap,
  l: () => byId("outlines").click(),
  f: () => byId("fit").click(),
};
const keys = Object.fromEntries(Object.entries(actions).map(([key, action]) => [key, inTurn(action)]));

document.addEventListener("keydown", (event) => {
  const isTyping = event.target.matches("#search, #reviewer");
  if (event.target.matches("select") && keys[event.key.toLowerCase()]) event.target.blur();
  if (isTyping && ["Enter", "Escape"].includes(event.key)) event.target.blur();
  if (isTyping || event.repeat || event.ctrlKey || event.metaKey || event.altKey || byId("slides").hidden) return;
  keys[event.key.toLowerCase()]?.();
});
byId("show-slides").onclick = inTurn(() => (slideKey ? openSlide(slideKey) : showTab("slides")));
byId("show-gallery").onclick = inTurn(() => (showTab("gallery"), gallery.load()));
byId("reviewer").onchange = ({ target }) => sessionStorage.setItem("reviewer", target.value);
drawButtons(keys);

inTurn(async () => {
  const list = await ask("worklist");
  const warn = (text) => element("span", { className: "warning" }, text);
  const about = [
    list.model && `${list.model}${list.against ? `, against ${list.against}` : ""} `,
    list.model && !list.passed_gate && warn("This model has not passed the gate."),
    !list.site && warn("No site: marks reach no training."),
    list.patches > 0 && ` ${list.patches} patches are not listed.`,
  ];
  byId("model").append(...about.filter(Boolean).flatMap((part) => [part, " "]));
  byId("reviewer").value = sessionStorage.getItem("reviewer") ?? list.reviewer;
  worklist = new Worklist(list, inTurn(openSlide));
  viewer.close("Choose an image, or press J.");
  if (location.hash) await openSlide(location.hash.slice(1));
  else if (!list.model) byId("show-gallery").click();
})();
