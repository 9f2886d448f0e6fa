// Beside the viewer: what is known of the slide, its regions, and the buttons that mark one.

import { byId, element, isBenign, signature, tag } from "./page.js";
import { tagsOf } from "./worklist.js";

export const JUDGEMENTS = {
  t: "tumour",
  h: "histiocytes",
  v: "vessel",
  g: "germinal centre",
  c: "capsule",
  o: "other",
};
// The kinds of benign tissue are a lymph node's.
export const applies = (key, slide) => !slide?.is_mammogram || !"hvgc".includes(key);
const SPLITS = { val: "validation", test: "test" };

const line = (text, className = "") => text && element("p", { className }, text);

function effectOfMarks(slide) {
  if (slide.split === "train") return "In the train split: marks count from the next round.";
  if (slide.split) return `In the ${SPLITS[slide.split]} split: marks are kept, but never train or change its label.`;
  return "Not in a site's manifest: marks are kept, but do not train.";
}

// A mark never corrects the manifest, so one that contradicts it has to be pointed out.
function contradiction(slide) {
  const marked = slide.regions.filter((region) => region.mark);
  const isOutlined = slide.label === "negative" || slide.truth.length;
  if (isOutlined && marked.some((region) => region.mark.judgement === "tumour" && !region.on_truth)) {
    return "You marked tumour that the manifest does not have. Figures change only if the site's admin corrects it.";
  }
  if (marked.some((region) => isBenign(region.mark) && region.on_truth)) {
    return "A benign mark touches annotated tumour. The annotation holds until it is corrected.";
  }
  return null;
}

export function drawFacts(row, slide) {
  byId("name").textContent = slide?.name ?? row?.name ?? "";
  const facts = [
    row && element("p", {}, ...tagsOf(row).filter(Boolean).flatMap((one) => [one, " "])),
    line(row?.patient && `Patient ${row.patient}${row.stage ? `: ${row.stage}` : ""}`),
    line(row?.exam && `Exam ${row.exam}`, "quiet"),
    line(row?.breast && `This breast: ${row.breast.call ?? "no call"}${row.breast.call ? `, score ${row.breast.score.toFixed(3)}` : ""}`),
    line(row?.breast?.odd_views && `It has ${row.breast.odd_views}.`, "warning"),
    line(slide?.label && `Label in the manifest: ${slide.label}`),
    line(row?.triage_reason && `Needs review, since ${row.triage_reason}.`),
    line(row?.unanalysed_mm2 > 0 && `Not analysed: ${row.unanalysed_mm2} mm², ${(100 * row.unanalysed_share).toFixed(1)}% of the tissue.`),
    line(row?.outside_scope && `Outside the scope, in ${row.outside_scope}.`, "warning"),
    line(row?.problem, "warning"),
    line(slide?.problem, "warning"),
    line(slide && contradiction(slide), "warning"),
    line(slide && effectOfMarks(slide), "quiet"),
  ];
  for (const button of byId("judgements").children) button.hidden = !applies(button.name, slide);
  byId("facts").replaceChildren(...facts.filter(Boolean));
}

export function drawRegions(slide, chosen, choose) {
  const items = (slide?.regions ?? []).map((region, index) => {
    const { kind, mark, probability, size_mm: size, size_px: pixels } = region;
    const button = element(
      "button",
      { ariaCurrent: region.key === chosen, onclick: () => choose(region.key) },
      element("b", {}, `${index + 1}. ${kind}`),
      [size ? `${size.toFixed(2)} mm` : pixels && `${Math.round(pixels)} px`, probability && `p ${probability > 0.999 ? "> 0.999" : probability.toFixed(3)}`].filter(Boolean).join(", "),
      ...(mark ? [] : region.overlaps.map((judgement) => tag(`overlaps a mark: ${judgement}`))),
      mark && tag(mark.judgement, isBenign(mark) ? "benign" : "tumour"),
      mark && element("span", { className: "quiet" }, signature(mark)),
    );
    return element("li", {}, button);
  });
  if (slide?.cell_px && !items.length) items.push(element("li", { className: "quiet" }, "No detections."));
  byId("regions").replaceChildren(...items);
  byId("regions").querySelector('[aria-current="true"]')?.scrollIntoView({ block: "nearest" });
}

export function drawButtons(keys) {
  const labels = { ...JUDGEMENTS, o: "other benign", u: "undo" };
  for (const [key, label] of Object.entries(labels)) {
    const letter = element("kbd", {}, key.toUpperCase());
    byId("judgements").append(element("button", { name: key, onclick: keys[key] }, letter, ` ${label}`));
  }
}
