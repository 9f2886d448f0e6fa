// The list of slides. Rows are drawn a page at a time, as it is scrolled.

import { byId, element, tag } from "./page.js";

const PAGE = 100;
const isPositive = (row) => ["micro", "macro", "positive"].includes(row.call);
const FILTERS = {
  "All": () => true,
  "Needs review": (row) => row.triage !== "ready to report",
  "Ready to report": (row) => row.triage === "ready to report",
  "Positive": isPositive,
  "Isolated tumour cells": (row) => row.call === "itc",
  "Negative": (row) => row.call === "negative",
  "Call changed": (row) => row.changed,
  "Not compared": (row) => !row.before,
  "Call differs from label": (row) => row.call && row.label && isPositive(row) !== (row.label === "positive"),
  "Not wholly analysed": (row) => row.status !== "ok",
  "Outside the scope": (row) => row.outside_scope,
  "In the train split": (row) => row.split === "train",
  "Marked": (row) => row.marks,
  "With detections, unmarked": (row) => !row.marks && row.call && row.call !== "negative",
};

export function tagsOf(row) {
  return [
    tag(row.call ?? "no call", row.call ? (isPositive(row) ? "positive" : "") : "attention"),
    row.breast && row.patient && tag(row.patient),
    row.view && tag(`${row.laterality ?? "?"}-${row.view}`),
    row.triage && tag(row.triage, row.triage === "needs review" ? "attention" : "ready"),
    row.status !== "ok" && tag(row.status, "attention"),
    row.outside_scope && tag("outside the scope", "attention"),
    row.changed && tag(`was ${row.before}`, "attention"),
    row.marks > 0 && tag(`${row.marks} marked`, "benign"),
  ];
}

export class Worklist {
  constructor({ slides: rows, against }, open) {
    Object.assign(this, { rows, open, shown: [], chosen: null });
    const [isSorted, isCompared] = [rows.some((row) => row.triage), Boolean(against)];
    const applies = { "Needs review": isSorted, "Ready to report": isSorted, "Call changed": isCompared, "Not compared": isCompared };
    for (const name of ["Isolated tumour cells", "Outside the scope"]) applies[name] = !rows.some((row) => row.breast);
    const options = Object.keys(FILTERS).filter((name) => applies[name] ?? true).map((name) => element("option", { value: name }));
    byId("filter").append(...options);
    this.countFilters();
    byId("search").oninput = () => this.filter();
    byId("filter").onchange = (event) => {
      event.target.blur(); // or the marking keys would choose another filter
      this.filter();
    };
    byId("rows").onscroll = ({ target }) => {
      if (target.scrollHeight - target.scrollTop < 2 * target.clientHeight) this.drawMore();
    };
    this.filter();
  }

  countFilters() {
    for (const option of byId("filter").options) {
      option.text = `${option.value} (${this.rows.filter(FILTERS[option.value]).length})`;
    }
  }

  filter() {
    const words = byId("search").value.trim().toLowerCase();
    const matches = (row) => `${row.name} ${row.patient ?? ""}`.toLowerCase().includes(words);
    this.shown = this.rows.filter(FILTERS[byId("filter").value]).filter(matches);
    byId("count").textContent = `${this.shown.length} of ${this.rows.length}`;
    byId("rows").replaceChildren();
    byId("rows").scrollTop = 0;
    this.drawMore();
  }

  drawMore() {
    const drawn = byId("rows").childElementCount;
    byId("rows").append(...this.shown.slice(drawn, drawn + PAGE).map((row) => this.item(row)));
  }

  item(row) {
    const properties = { title: row.path, ariaCurrent: row === this.chosen, onclick: () => this.open(row.key) };
    return element("li", {}, element("button", properties, element("b", {}, row.name), ...tagsOf(row)));
  }

  choose(key) {
    const before = this.chosen;
    this.chosen = this.rows.find((row) => row.key === key);
    this.redraw(before);
    this.redraw(this.chosen)?.scrollIntoView({ block: "nearest" });
    return this.chosen;
  }

  redraw(row) {
    const index = this.shown.indexOf(row);
    if (index < 0) return null;
    while (byId("rows").childElementCount <= index) this.drawMore();
    const item = this.item(row);
    byId("rows").children[index].replaceWith(item);
    return item;
  }

  noteMarks(count) {
    if (!this.chosen) return;
    this.chosen.marks = count;
    this.redraw(this.chosen);
    this.countFilters();
  }

  neighbour(step) {
    return this.shown[this.shown.indexOf(this.chosen) + step];
  }
}
