// The picture that a run starts from, and the mask painted on it. The value is {image, mask, maskable}.
const part = (selector) => element.querySelector(selector);
const [picture, canvas, chooser] = [part("img"), part("canvas"), part("[type=file]")];
const context = canvas.getContext("2d", { willReadFrequently: true });
const PAINT = "#6366f1";
let pen = null;
let beforeStroke = null;
let drawn = null; // the mask that is on the canvas

function show() {
  const { image = null, mask = null, maskable = true } = props.value ?? {};
  part(".editor").hidden = !image;
  part(".choose").hidden = Boolean(image);
  for (const node of [canvas, ...element.querySelectorAll(".masking")]) node.hidden = !maskable;
  if (image && picture.getAttribute("src") !== image) picture.src = image;
  part(".crop").hidden = part(".cropping").hidden = !props.crops;
  if (mask !== drawn) draw(mask);
}

/** A mask that comes from the server is white on black. */
async function draw(mask) {
  drawn = mask;
  const source = mask && (await createImageBitmap(await (await fetch(mask)).blob()));
  if (drawn !== mask) return;
  context.globalCompositeOperation = "source-over";
  context.clearRect(0, 0, canvas.width, canvas.height);
  if (!source) return;
  context.drawImage(source, 0, 0, canvas.width, canvas.height);
  const pixels = context.getImageData(0, 0, canvas.width, canvas.height);
  for (let i = 0; i < pixels.data.length; i += 4) pixels.data[i + 3] = pixels.data[i];
  context.putImageData(pixels, 0, 0);
  Object.assign(context, { globalCompositeOperation: "source-in", fillStyle: PAINT });
  context.fillRect(0, 0, canvas.width, canvas.height);
}

function change(fields) {
  props.value = { ...props.value, ...fields };
  show();
  trigger("edited");
}

/** White on black, or nothing if no paint is left. */
function paintedMask() {
  const pixels = context.getImageData(0, 0, canvas.width, canvas.height);
  const { data } = pixels;
  let painted = false;
  for (let i = 0; i < data.length; i += 4) {
    const covered = data[i + 3] >= 128;
    painted ||= covered;
    data[i] = data[i + 1] = data[i + 2] = covered ? 255 : 0;
    data[i + 3] = 255;
  }
  const copy = Object.assign(document.createElement("canvas"), { width: canvas.width, height: canvas.height });
  copy.getContext("2d").putImageData(pixels, 0, 0);
  return painted ? copy.toDataURL() : null;
}

function paint({ offsetX, offsetY }) {
  const scale = canvas.width / canvas.clientWidth;
  const to = [offsetX * scale, offsetY * scale];
  context.globalCompositeOperation = part(".erase").checked ? "destination-out" : "source-over";
  Object.assign(context, { strokeStyle: PAINT, lineCap: "round" });
  context.lineWidth = (part(".brush").value / 100) * Math.max(canvas.width, canvas.height);
  context.beginPath();
  context.moveTo(...(pen ?? [to[0] - 0.01, to[1]]));
  context.lineTo(...to);
  context.stroke();
  pen = to;
}

async function take(file) {
  if (file) trigger("picked", await sendFile(file));
  chooser.value = "";
}

picture.onload = () => {
  const [width, height] = [picture.naturalWidth, picture.naturalHeight];
  Object.assign(canvas, { width, height });
  part(".easel").style.setProperty("--shape", width / height);
  draw(drawn); // a new size has wiped the canvas
};
/** A second finger means a pinch, so what the first has painted is taken back. */
function abandonStroke() {
  if (pen) context.putImageData(beforeStroke, 0, 0);
  pen = null;
}

canvas.onpointerdown = (event) => {
  if (!event.isPrimary || event.button) return;
  beforeStroke = context.getImageData(0, 0, canvas.width, canvas.height);
  canvas.setPointerCapture(event.pointerId);
  paint(event);
};
document.addEventListener("pointerdown", (event) => event.isPrimary || abandonStroke());
canvas.onpointercancel = abandonStroke;
canvas.onpointermove = (event) => pen && event.isPrimary && paint(event);
canvas.onlostpointercapture = () => {
  if (!pen) return;
  pen = null;
  drawn = paintedMask();
  change({ mask: drawn });
};
chooser.onchange = () => take(chooser.files[0]);
part(".choose").onclick = () => chooser.click();
part(".wipe").onclick = () => change({ mask: null });
part(".remove").onclick = () => change({ image: null, mask: null });
part(".starting-picture").ondrop = (event) => {
  event.preventDefault();
  take(event.dataTransfer.files[0]);
};
watch("value", show);
watch("crops", show);
show();
