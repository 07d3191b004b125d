// Geometry of the shapes that make up a mask. A shape is { tool, rings, radius } in image coordinates.
const INTERSECTION_TEST_SIZE = 2048; // pixels

export function createPath(rings) {
  const path = new Path2D();
  for (const ring of rings) {
    path.moveTo(ring[0][0] + 0.001, ring[0][1]); // the offset makes a one-point ring render as a dot
    for (const point of ring) path.lineTo(...point);
  }
  return path;
}

export function paintShapes(context, shapes, colour) {
  Object.assign(context, { fillStyle: colour, strokeStyle: colour, lineCap: "round", lineJoin: "round" });
  for (const { tool, rings, radius } of shapes) {
    context.globalCompositeOperation = tool === "eraser" ? "destination-out" : "source-over";
    context.lineWidth = 2 * radius;
    if (radius) context.stroke(createPath(rings));
    else context.fill(createPath(rings), "evenodd");
  }
}

// The first ring is the largest, and a hole has the opposite winding direction.
export function getOuterRings(rings) {
  return rings.filter((ring) => getWindingSign(ring) === getWindingSign(rings[0]));
}

function getWindingSign(ring) {
  const crossProducts = ring.map(([x, y], index) => {
    const [previousX, previousY] = ring.at(index - 1);
    return x * previousY - y * previousX;
  });
  return Math.sign(crossProducts.reduce((sum, product) => sum + product, 0));
}

// Tells whether an eraser stroke covers any pixel of the mask that `shapes` form.
export function intersectsMask(stroke, shapes, [width, height]) {
  const scale = Math.min(1, INTERSECTION_TEST_SIZE / Math.max(width, height));
  const createLayer = (layerShapes) => {
    const context = new OffscreenCanvas(Math.ceil(width * scale), Math.ceil(height * scale)).getContext("2d", { willReadFrequently: true });
    context.scale(scale, scale);
    paintShapes(context, layerShapes, "#fff");
    context.resetTransform();
    return context;
  };
  const mask = createLayer(shapes);
  mask.globalCompositeOperation = "destination-in";
  mask.drawImage(createLayer([{ ...stroke, tool: "brush" }]).canvas, 0, 0);
  const pixels = mask.getImageData(0, 0, mask.canvas.width, mask.canvas.height).data;
  return new Uint32Array(pixels.buffer).some(Boolean);
}
