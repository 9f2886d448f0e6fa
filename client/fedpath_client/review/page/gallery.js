// The regions that the latest run mined, each of which can be vetoed.

import { ask, byId, element, inTurn, isBenign, saveMark, signature, undoMark } from "./page.js";

export class Gallery {
  constructor(open) {
    Object.assign(this, { open, page: 0 });
    byId("gallery-back").onclick = inTurn(() => this.load(this.page - 1));
    byId("gallery-on").onclick = inTurn(() => this.load(this.page + 1));
  }

  async load(page = this.page) {
    const { total, per_page: size, regions } = await ask(`gallery/${page}`);
    this.page = page;
    byId("gallery-count").textContent = total
      ? `${page * size + 1} to ${page * size + regions.length} of ${total} mined regions. Each trains as normal tissue unless you veto it.`
      : "Nothing has been mined here. Regions appear once a run mines, if this page was started with the site's folder.";
    byId("gallery-back").hidden = page === 0;
    byId("gallery-on").hidden = (page + 1) * size >= total;
    byId("cards").replaceChildren(...regions.map((region) => this.card(region)));
  }

  card(region) {
    const { slide, key, name } = region;
    if (region.problem) return element("li", {}, name, element("span", { className: "warning" }, region.problem));
    const [status, toggle] = [element("span", { className: "quiet" }), element("button")];
    const picture = element("img", { src: `slides/${slide}/regions/${key}`, loading: "lazy", alt: `A region of ${name}` });
    const view = element("button", { onclick: () => this.open(slide, key) }, "Open");
    const card = element("li", {}, picture, name, element("span", {}, toggle, " ", region.can_zoom && view), status);
    const draw = ({ mark }) => {
      const isVetoed = Boolean(mark && !isBenign(mark));
      card.classList.toggle("vetoed", isVetoed);
      status.textContent = mark ? `${mark.judgement}: ${signature(mark)}` : "";
      toggle.textContent = isVetoed ? "Undo" : "Veto";
      const act = inTurn(async () => draw(await (isVetoed ? undoMark(mark.id) : saveMark(slide, key, "veto"))));
      toggle.onclick = ({ detail: clicks }) => clicks > 1 || act(); // a double click would undo itself
    };
    draw(region);
    return card;
  }
}
