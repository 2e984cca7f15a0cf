// The picture that a run starts from, and the mask painted on it. The value is {image, mask, maskable}.
const part = (selector) => element.querySelector(selector);
const [picture, canvas, chooser] = [part("img"), part("canvas"), part("[type=file]")];
const context = canvas.getContext("2d", { willReadFrequently: true });
let pen = null;

function show() {
  const { image = null, mask = null, maskable = true } = props.value ?? {};
  part(".editor").hidden = !image;
  part(".choose").hidden = Boolean(image);
  for (const node of [canvas, ...element.querySelectorAll(".masking")]) node.hidden = !maskable;
  if (image && picture.getAttribute("src") !== image) picture.src = image;
  if (!mask) context.clearRect(0, 0, canvas.width, canvas.height);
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
  Object.assign(context, { strokeStyle: "#6366f1", lineCap: "round" });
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
};
canvas.onpointerdown = (event) => {
  canvas.setPointerCapture(event.pointerId);
  paint(event);
};
canvas.onpointermove = (event) => pen && paint(event);
canvas.onlostpointercapture = () => {
  pen = null;
  change({ mask: paintedMask() });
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
show();
