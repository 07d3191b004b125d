// Pointer input on the canvas: pan, brush, eraser and polygon.
import { setPressedButton } from "./dom.js";
import { createPath } from "./shapes.js";

const POLYGON_CLOSE_DISTANCE = 8; // screen pixels

export class Tools {
  brushRadius = 14; // screen pixels, so that zooming in gives a finer brush
  stroke = null;
  vertices = [];
  pointerPosition = null;
  dragPosition = null;

  constructor(viewer, { canEdit, onShapeFinished, onChange }) {
    Object.assign(this, { viewer, canEdit, onShapeFinished, onChange });
    const canvas = viewer.canvas;
    canvas.oncontextmenu = (event) => event.preventDefault();
    canvas.onpointerdown = (event) => this.handlePointerDown(event);
    canvas.onpointermove = (event) => this.handlePointerMove(event);
    canvas.onpointerup = canvas.onpointercancel = () => this.handlePointerUp();
    canvas.onpointerleave = () => {
      this.pointerPosition = null;
      viewer.requestPaint();
    };
    canvas.ondblclick = () => this.finishShape();
    viewer.paintCursor = (context) => this.paintCursor(context);
  }

  get hasOpenShape() {
    return Boolean(this.stroke || this.vertices.length);
  }

  selectTool(tool) {
    this.tool = this.viewer.canvas.dataset.tool = tool;
    setPressedButton("tools", "tool", tool);
    this.finishShape();
  }

  cancelShape() {
    this.vertices = [];
    this.stroke = null;
    this.onChange();
  }

  // Commits the stroke or polygon in progress. Fewer than 3 vertices enclose no area.
  finishShape() {
    const polygon = this.vertices.length > 2 && { tool: "polygon", rings: [this.vertices], radius: 0 };
    const shape = this.stroke ?? polygon;
    if (shape) this.onShapeFinished(shape);
    this.cancelShape();
  }

  removeLastVertex() {
    this.vertices.pop();
    this.onChange();
  }

  scaleBrush(factor) {
    this.brushRadius = Math.min(Math.max(this.brushRadius * factor, 2), 150);
    this.viewer.requestPaint();
  }

  handlePointerDown(event) {
    const point = this.viewer.getImagePoint(event);
    document.activeElement.blur();
    event.target.setPointerCapture(event.pointerId);
    if (event.button || this.tool === "pan") {
      this.dragPosition = this.viewer.getScreenPoint(event);
    } else if (!this.canEdit()) {
      return;
    } else if (this.tool !== "polygon") {
      this.stroke = { tool: this.tool, rings: [[point]], radius: this.brushRadius / this.viewer.scale };
    } else if (this.vertices.length > 2 && this.isNearFirstVertex(point)) {
      this.finishShape();
    } else {
      this.vertices.push(point);
    }
    this.onChange();
  }

  handlePointerMove(event) {
    if (this.dragPosition) {
      const screenPoint = this.viewer.getScreenPoint(event);
      this.viewer.panBy(screenPoint.map((coordinate, axis) => coordinate - this.dragPosition[axis]));
      this.dragPosition = screenPoint;
    }
    this.pointerPosition = this.viewer.getImagePoint(event);
    this.stroke?.rings[0].push(this.pointerPosition);
    if (this.tool !== "pan") this.viewer.requestPaint();
  }

  handlePointerUp() {
    this.dragPosition = null;
    if (this.stroke) this.finishShape();
  }

  isNearFirstVertex([x, y]) {
    const [firstX, firstY] = this.vertices[0];
    return Math.hypot(x - firstX, y - firstY) * this.viewer.scale < POLYGON_CLOSE_DISTANCE;
  }

  paintCursor(context) {
    const screenPixel = 1 / this.viewer.scale;
    Object.assign(context, { strokeStyle: "#fff", lineWidth: screenPixel });
    const paintCircle = (centre, screenRadius) => {
      context.beginPath();
      context.arc(...centre, screenRadius * screenPixel, 0, 2 * Math.PI);
      context.stroke();
    };
    if (this.vertices.length) {
      context.stroke(createPath([[...this.vertices, this.pointerPosition ?? this.vertices[0]]]));
      paintCircle(this.vertices[0], POLYGON_CLOSE_DISTANCE / 2);
    } else if (this.pointerPosition && ["brush", "eraser"].includes(this.tool)) {
      paintCircle(this.pointerPosition, this.brushRadius);
    }
  }
}
