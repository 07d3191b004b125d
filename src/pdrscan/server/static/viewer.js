// The canvas: pan, zoom and mask rendering. Image coordinates refer to pixel centres.
import { paintShapes } from "./shapes.js";

const REGION_ZOOM_MARGIN = 3; // a region fills a third of the viewport
const MAX_SCALE = 24;
const OUTLINE_OFFSETS = [[1, 0], [-1, 0], [0, 1], [0, -1]];

export class Viewer {
  image = null;
  imageSize = [1, 1];
  fieldBox = [0, 0, 1, 1];
  scale = 1;
  origin = [0, 0];
  opacity = 0.06;
  getLayers = () => []; // each: { colour, shapes, outlineWidth }
  paintCursor = () => {};
  onPreviewMagnified = () => {};

  constructor(canvas) {
    this.canvas = canvas;
    this.maskCanvas = new OffscreenCanvas(1, 1);
    this.outlineCanvas = new OffscreenCanvas(1, 1);
    new ResizeObserver(() => this.resizeCanvases()).observe(canvas);
    canvas.addEventListener("wheel", (event) => {
      event.preventDefault();
      const zoomFactor = Math.exp(-event.deltaY * (event.deltaMode ? 0.05 : 0.002));
      this.zoomTo(this.scale * zoomFactor, this.getImagePoint(event), this.getScreenPoint(event));
    }, { passive: false });
  }

  resizeCanvases() {
    for (const surface of [this.canvas, this.maskCanvas, this.outlineCanvas]) {
      surface.width = Math.max(1, Math.round(this.canvas.clientWidth * devicePixelRatio));
      surface.height = Math.max(1, Math.round(this.canvas.clientHeight * devicePixelRatio));
    }
    this.zoomToField();
  }

  getScreenPoint(event) {
    const bounds = this.canvas.getBoundingClientRect();
    return [event.clientX - bounds.left, event.clientY - bounds.top];
  }

  getImagePoint(event) {
    return this.getScreenPoint(event).map((screenCoordinate, axis) => {
      const imageCoordinate = (screenCoordinate - this.origin[axis]) / this.scale - 0.5;
      return Math.round(imageCoordinate * 100) / 100;
    });
  }

  get viewportSize() {
    return [this.canvas.clientWidth, this.canvas.clientHeight];
  }

  get wholeImageScale() {
    return Math.min(...this.viewportSize.map((length, axis) => length / this.imageSize[axis]));
  }

  // Fits the field of view, not the image, because cameras add wide black margins.
  zoomToField() {
    const [left, top, right, bottom] = this.fieldBox;
    const [viewportWidth, viewportHeight] = this.viewportSize;
    const scale = Math.min(viewportWidth / (right - left), viewportHeight / (bottom - top));
    this.zoomTo(scale, [(left + right - 1) / 2, (top + bottom - 1) / 2]);
  }

  zoomToRing(ring) {
    const ranges = [0, 1].map((axis) => {
      const coordinates = ring.map((point) => point[axis]);
      return [Math.min(...coordinates), Math.max(...coordinates)];
    });
    const ringSize = Math.max(...ranges.map(([min, max]) => max - min));
    const visibleSize = Math.max(REGION_ZOOM_MARGIN * ringSize, this.imageSize[1] / 6);
    const scale = Math.max(Math.min(...this.viewportSize) / visibleSize, this.wholeImageScale);
    this.zoomTo(scale, ranges.map(([min, max]) => (min + max) / 2));
  }

  // Sets the scale and aligns imagePoint with screenPoint, by default the viewport's centre.
  zoomTo(scale, imagePoint, screenPoint = this.viewportSize.map((length) => length / 2)) {
    this.scale = Math.min(Math.max(scale, this.wholeImageScale / 2), MAX_SCALE);
    this.origin = screenPoint.map((coordinate, axis) => coordinate - (imagePoint[axis] + 0.5) * this.scale);
    this.requestPaint();
  }

  panBy(offset) {
    this.origin = this.origin.map((coordinate, axis) => coordinate + offset[axis]);
    this.requestPaint();
  }

  requestPaint() {
    this.frameRequestId ??= requestAnimationFrame(() => {
      this.frameRequestId = null;
      this.paintFrame();
    });
  }

  // Clears the surface and returns its context, transformed to image coordinates.
  resetContext(surface) {
    const context = surface.getContext("2d");
    const deviceScale = this.scale * devicePixelRatio;
    const deviceOrigin = this.origin.map((coordinate) => coordinate * devicePixelRatio + deviceScale / 2);
    context.reset();
    context.setTransform(deviceScale, 0, 0, deviceScale, ...deviceOrigin);
    return context;
  }

  paintFrame() {
    const context = this.resetContext(this.canvas);
    if (!this.image) return;
    context.drawImage(this.image, -0.5, -0.5, ...this.imageSize);
    context.save();
    context.resetTransform();
    for (const { colour, shapes, outlineWidth = 1 } of this.getLayers()) {
      if (!shapes.length) continue;
      paintShapes(this.resetContext(this.maskCanvas), shapes, colour);
      context.globalAlpha = this.opacity;
      context.drawImage(this.maskCanvas, 0, 0);
      context.globalAlpha = Math.min(1, 20 * this.opacity);
      context.drawImage(this.paintOutline(outlineWidth), 0, 0);
    }
    context.restore();
    this.paintCursor(context);
    const displayedWidth = this.imageSize[0] * this.scale * devicePixelRatio;
    if (this.image.width < Math.min(this.imageSize[0], 0.8 * displayedWidth)) this.onPreviewMagnified();
  }

  // The outline is the dilated mask minus the mask.
  paintOutline(outlineWidth) {
    const context = this.outlineCanvas.getContext("2d");
    context.reset();
    for (let distance = 1; distance <= outlineWidth * Math.ceil(devicePixelRatio); distance++) {
      for (const [x, y] of OUTLINE_OFFSETS) context.drawImage(this.maskCanvas, x * distance, y * distance);
    }
    context.globalCompositeOperation = "destination-out";
    context.drawImage(this.maskCanvas, 0, 0);
    return this.outlineCanvas;
  }
}
