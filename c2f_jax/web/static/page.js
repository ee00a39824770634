// The page's state is the form, one photo and a list of drawings. It lives only in this tab's
// memory, and every request carries all of it.

const form = document.querySelector("#options");
const result = document.querySelector("#result");
const likeOption = document.querySelector("#like");
const drawingsAlert = document.querySelector("#drawings [role=alert]");
const video = document.querySelector("video");

let photo = null; // a promise of {name, content}
let drawings = [];
let version = 0; // Counts changes of the state. A response to an earlier version is discarded.
let requestQueue = Promise.resolve();

function createElement(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

function createImage(content, alt) {
  return createElement("img", { src: `data:image/png;base64,${content}`, alt });
}

async function readUpload(file) {
  const { maxMegabytes } = form.dataset;
  if (file.size > maxMegabytes * 1e6) {
    throw new Error(`${file.name} is over ${maxMegabytes} MB; save a smaller copy.`);
  }
  const reader = new FileReader();
  await new Promise((resolve) => {
    reader.onloadend = resolve;
    reader.readAsDataURL(file.slice());
  });
  if (reader.error) throw new Error(`${file.name} is a directory or is unreadable; choose an image.`);
  return { name: file.name, content: reader.result.split(",")[1] ?? "" };
}

async function postJson(path, body) {
  const headers = { "Content-Type": "application/json" };
  const response = await fetch(path, { method: "POST", headers, body: JSON.stringify(body) }).catch(() => {
    throw new Error("The server does not answer; start `c2f serve` again, and then choose a style.");
  });
  const reply = await response.json().catch(() => ({}));
  if (!response.ok) throw new Error(reply.error ?? `The server failed with status ${response.status}.`);
  return reply;
}

function showResult(...nodes) {
  for (const link of result.querySelectorAll("a")) URL.revokeObjectURL(link.href);
  result.replaceChildren(...nodes);
}

function createResultNodes({ name, images }) {
  const figures = Object.entries(images).map(([label, content]) =>
    createElement("figure", {}, createImage(content, label), createElement("figcaption", {}, label)),
  );
  // A browser's download history would keep a data: URL, and so the image.
  const bytes = Uint8Array.from(atob(images.Sketch), (character) => character.charCodeAt(0));
  const href = URL.createObjectURL(new Blob([bytes], { type: "image/png" }));
  const link = createElement("a", { className: "button", download: name, href }, `Download ${name}`);
  return [createElement("div", {}, ...figures), link];
}

async function requestSketches() {
  const { style, frame, scale, stages } = form.elements;
  const { notes, results } = await postJson("/sketches", {
    photo: await photo,
    ...(likeOption.checked ? { drawings } : { style: style.value || null }),
    frame: frame.value,
    scale: Number(scale.value),
    stages: stages.checked,
  });
  return [...notes.map((note) => createElement("p", {}, note)), ...results.flatMap(createResultNodes)];
}

function updateResult({ scroll = false } = {}) {
  const [faceFrame, photoFrame] = form.elements.frame;
  photoFrame.disabled = likeOption.checked; // Style transfer needs aligned faces.
  faceFrame.checked ||= likeOption.checked;
  if (!photo) return;
  const requestedVersion = ++version;
  const showNodes = (nodes) => {
    if (requestedVersion !== version) return;
    showResult(...nodes);
    const decoded = [...result.querySelectorAll("img")].map((image) => image.decode());
    if (scroll) Promise.allSettled(decoded).then(() => result.scrollIntoView({ block: "nearest" }));
  };
  showNodes([createElement("p", { role: "status" }, "Drawing…")]);
  requestQueue = requestQueue.then(async () => {
    if (requestedVersion !== version) return;
    const createAlert = (error) => [createElement("p", { role: "alert" }, error.message)];
    showNodes(await requestSketches().catch(createAlert));
  });
}

function setPhoto(files) {
  const error = new Error(`That was ${files.length} files; give one photo at a time.`);
  photo = files.length === 1 ? readUpload(files[0]) : Promise.reject(error);
  photo.catch(() => {}); // The request that awaits it shows the message.
  updateResult({ scroll: true });
}

function setDrawings(list) {
  drawings = list;
  const items = drawings.map((drawing) => {
    const onclick = () => setDrawings(drawings.filter((other) => other !== drawing));
    const button = createElement("button", { type: "button", onclick }, "Remove");
    const name = createElement("span", {}, drawing.name);
    return createElement("li", {}, createImage(drawing.content, ""), name, button);
  });
  document.querySelector("#drawings ul").replaceChildren(...items);
  likeOption.disabled = document.querySelector("#clear").hidden = !drawings.length;
  if (!likeOption.checked) return;
  if (!drawings.length) form.querySelector("[name=style][checked]").checked = true;
  updateResult();
}

async function addDrawings(files) {
  const { maxDrawings } = form.dataset;
  drawingsAlert.textContent = "";
  if (drawings.length + files.length > maxDrawings) {
    drawingsAlert.textContent = `The list holds at most ${maxDrawings} drawings; ten are enough.`;
    return;
  }
  const added = [];
  for (const file of files) {
    try {
      added.push(await postJson("/drawings", await readUpload(file)));
    } catch (error) {
      drawingsAlert.textContent += `${error.message}\n`;
    }
  }
  if (!added.length) return;
  likeOption.checked = true;
  setDrawings([...drawings, ...added]);
}

function setCameraStream(stream) {
  for (const track of video.srcObject?.getTracks() ?? []) track.stop();
  video.srcObject = stream;
  document.querySelector("#camera").hidden = !stream;
}

document.querySelector("#open-camera").onclick = async () => {
  try {
    setCameraStream(await navigator.mediaDevices.getUserMedia({ video: { width: { ideal: 1920 } } }));
  } catch (error) {
    showResult(createElement("p", { role: "alert" }, `The camera is unavailable: ${error.message}`));
  }
};
document.querySelector("#close-camera").onclick = () => setCameraStream(null);
document.querySelector("#capture").onclick = () => {
  if (!video.videoWidth) return;
  const canvas = createElement("canvas", { width: video.videoWidth, height: video.videoHeight });
  canvas.getContext("2d").drawImage(video, 0, 0);
  canvas.toBlob((blob) => setPhoto([new File([blob], "camera.png")]));
  setCameraStream(null);
};
document.querySelector("#clear").onclick = () => setDrawings([]);

function handleFiles(event, files) {
  if (files.length) (event.target.closest("#drawings") ? addDrawings : setPhoto)([...files]);
}

form.onchange = (event) => {
  if (event.target.type !== "file") return updateResult({ scroll: true });
  handleFiles(event, event.target.files);
  event.target.value = ""; // Choosing the same file again is then a change too.
};
document.ondragover = (event) => event.preventDefault();
document.ondrop = (event) => {
  event.preventDefault();
  handleFiles(event, event.dataTransfer.files);
};
