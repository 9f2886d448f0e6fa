// The slide, and over it the heatmap, the outlines and the scale bar, all in level-0 pixels.

import { byId, isBenign, showError } from "./page.js";

const LEAST_FIELD_UM = 400;
const SCALE_BAR_PX = 160;
const colour = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`);

function pathOf(rings) {
  const path = new Path2D();
  for (const ring of rings) {
    ring.forEach(([x, y], index) => (index ? path.lineTo(x, y) : path.moveTo(x, y)));
    path.closePath();
  }
  return path;
}

export class Viewer {
  constructor(chooseRegion, addDrawn) {
    this.slide = this.heat = this.chosen = this.ends = null;
    this.deepZoom = OpenSeadragon({
      element: byId("viewer"),
      drawer: "canvas",
      showNavigationControl: false,
      showNavigator: true,
      navigatorPosition: "BOTTOM_RIGHT",
      navigatorSizeRatio: 0.15,
      animationTime: 0.4,
      maxZoomPixelRatio: 4,
      zoomPerScroll: 1.5,
      gestureSettingsMouse: { clickToZoom: false, dblClickToZoom: true },
    });
    const on = (name, handler) => this.deepZoom.addHandler(name, handler);
    on("update-viewport", () => this.draw());
    on("tile-load-failed", () => this.slide && showError("Part of this slide could not be shown. Open it again."));
    // Its own letter keys would flip and turn the slide under the overlay.
    on("canvas-key", (event) => (event.preventDefaultAction = /^Key/.test(event.originalEvent.code)));
    on("canvas-click", (event) => {
      const region = event.quick && this.regionAt(event.position);
      if (region) chooseRegion(region.key);
    });
    on("canvas-press", ({ originalEvent, position }) => {
      this.ends = originalEvent.shiftKey && this.slide ? [this.pointAt(position), this.pointAt(position)] : null;
    });
    on("canvas-drag", (event) => {
      if (!this.ends) return;
      event.preventDefaultAction = true;
      this.ends[1] = this.pointAt(event.position);
      this.draw();
    });
    on("canvas-drag-end", (event) => {
      if (!this.ends) return;
      event.preventDefaultAction = true;
      addDrawn(this.drawn());
      this.ends = null;
    });
    byId("opacity").oninput = byId("outlines").onchange = () => this.draw();
    byId("fit").onclick = () => this.deepZoom.viewport.goHome();
  }

  close(message) {
    this.slide = this.heat = this.chosen = null;
    this.deepZoom.close();
    byId("empty").textContent = message;
    this.draw();
  }

  async open(key, slide) {
    const { side, steps } = slide.tiles;
    const opened = new Promise((resolve) => this.deepZoom.addOnceHandler("open", resolve));
    this.deepZoom.open({
      ...slide.size,
      tileSize: side,
      minLevel: 0,
      maxLevel: steps,
      getTileUrl: (level, column, row) => `slides/${key}/tiles/${steps - level}/${column}/${row}`,
    });
    await opened;
    this.show(slide, null);
    if (slide.cell_px) {
      const response = await fetch(`slides/${key}/heat`);
      if (!response.ok) throw new Error(await response.text());
      this.heat = await createImageBitmap(await response.blob());
      this.draw();
    }
  }

  show(slide, chosen) {
    if (slide !== this.slide) {
      this.paths = new Map(slide.regions.map((region) => [region, pathOf(region.rings)]));
      this.truth = pathOf(slide.truth);
    }
    Object.assign(this, { slide, chosen });
    this.draw();
  }

  goTo(region) {
    const points = region.rings.flat();
    const [[left, right], [top, bottom]] = [0, 1].map((axis) =>
      [Math.min, Math.max].map((most) => points.reduce((end, point) => most(end, point[axis]), points[0][axis])),
    );
    const least = this.slide.is_mammogram ? this.slide.size.width / 3 : LEAST_FIELD_UM / this.slide.size.mpp;
    const [width, height] = [right - left, bottom - top].map((side) => Math.max(1.5 * side, least));
    const { viewport } = this.deepZoom;
    viewport.fitBounds(viewport.imageToViewportRectangle((left + right - width) / 2, (top + bottom - height) / 2, width, height));
  }

  // Screen pixels for each of the slide's, and where the slide's corner lies on the screen.
  placement() {
    const { viewport } = this.deepZoom;
    const { x, y } = viewport.pixelFromPoint(new OpenSeadragon.Point(0, 0), true);
    return { x, y, zoom: viewport.viewportToImageZoom(viewport.getZoom(true)) };
  }

  pointAt(position) {
    const { x, y, zoom } = this.placement();
    return [(position.x - x) / zoom, (position.y - y) / zoom];
  }

  // The round region that has the dragged line as its diameter.
  drawn() {
    const [[x1, y1], [x2, y2]] = this.ends;
    const [across, start] = [Math.hypot(x2 - x1, y2 - y1), Math.atan2(y2 - y1, x2 - x1)];
    const rim = Array.from({ length: 33 }, (_, step) => start + (step * Math.PI) / 16).map((angle) => [
      (x1 + x2 + across * Math.cos(angle)) / 2,
      (y1 + y2 + across * Math.sin(angle)) / 2,
    ]);
    const size = { size_mm: (across * this.slide.size.mpp) / 1000, size_px: across };
    return { key: "drawn", kind: "drawn", ends: this.ends, rings: [rim, this.ends], overlaps: [], ...size };
  }

  regionAt(position) {
    if (!this.slide) return null;
    const pen = byId("overlay").getContext("2d");
    pen.resetTransform();
    const holds = (region) => pen.isPointInPath(this.paths.get(region), ...this.pointAt(position));
    return this.slide.regions.find(holds);
  }

  draw() {
    const canvas = byId("overlay");
    canvas.width = canvas.clientWidth * devicePixelRatio;
    canvas.height = canvas.clientHeight * devicePixelRatio;
    byId("empty").hidden = Boolean(this.slide);
    byId("scale").hidden = byId("tools").hidden = !this.slide;
    if (!this.slide) return;
    const { x, y, zoom } = this.placement();
    const pen = canvas.getContext("2d");
    pen.setTransform(new DOMMatrix().scale(devicePixelRatio).translate(x, y).scale(zoom));
    if (this.heat) {
      pen.globalAlpha = byId("opacity").valueAsNumber;
      pen.imageSmoothingEnabled = zoom * this.slide.cell_px < 1;
      pen.drawImage(this.heat, 0, 0, this.heat.width * this.slide.cell_px, this.heat.height * this.slide.cell_px);
      pen.globalAlpha = 1;
    }
    if (byId("outlines").checked) this.drawOutlines(pen, zoom);
    this.drawScale((this.slide.size.mpp ?? 1) / zoom);
  }

  drawOutlines(pen, zoom) {
    const stroke = (path, kind, width, dashes = []) => {
      pen.strokeStyle = colour(kind);
      pen.lineWidth = width / zoom;
      pen.setLineDash(dashes.map((length) => length / zoom));
      pen.stroke(path);
    };
    stroke(this.truth, this.slide.is_mammogram ? "line" : "truth", 1.5, [6, 4]);
    if (this.ends) stroke(pathOf(this.drawn().rings), "open", 2);
    for (const [region, path] of this.paths) {
      const isChosen = region.key === this.chosen;
      if (region.kind === "faint" && !region.mark && !isChosen) continue;
      const kind = region.mark ? (isBenign(region.mark) ? "benign" : "tumour") : "open";
      stroke(path, kind, isChosen ? 4 : 2);
    }
  }

  drawScale(umPerPx) {
    const most = SCALE_BAR_PX * umPerPx;
    const power = 10 ** Math.floor(Math.log10(most));
    const um = [5, 2, 1].map((digit) => digit * power).find((length) => length <= most);
    const bar = byId("scale").firstElementChild;
    bar.style.width = `${um / umPerPx}px`;
    bar.textContent = !this.slide.size.mpp ? `${um} px` : um >= 1000 ? `${um / 1000} mm` : `${um} µm`;
  }
}
