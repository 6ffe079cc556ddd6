
"use strict";

const LEAST_DRAG = 4; // in pixels of the screen; anything shorter is a click
const photos = JSON.parse(document.getElementById("photos").textContent);
let unsaved = false;

function markChanged() {
  unsaved = true;
  // The count of dropped boxes shows a stray click, which would uncover a face.
  const dropped = photos.flatMap((photo) => photo.boxes).filter((box) => box.dropped);
  document.getElementById("changes").value = `Not saved. Boxes left clear: ${dropped.length}.`;
}

// Until a run has changed a photo's boxes, the browser keeps its corrections over a reload.
class Draft {
  constructor(photo) {
    this.photo = photo;
    this.key = JSON.stringify([location.pathname, photo.file, photo.output]);
    this.asWritten = JSON.stringify(photo.boxes);
  }

  restore() {
    try {
      const draft = JSON.parse(localStorage.getItem(this.key));
      if (draft?.asWritten === this.asWritten) {
        // It may have been saved and used, so removing a box has to be said in the next file.
        this.photo.boxes = draft.boxes.map((box) => ({ ...box, isNew: false }));
        markChanged();
      } else {
        localStorage.removeItem(this.key);
      }
    } catch {} // a browser may refuse storage to a local file
  }

  keep() {
    const draft = { asWritten: this.asWritten, boxes: this.photo.boxes };
    try {
      localStorage.setItem(this.key, JSON.stringify(draft));
    } catch {}
  }
}

function look(box) {
  if (box.dropped) return "dropped";
  if (box.added) return "added";
  return box.sure ? "sure" : "doubtful";
}

function describe(box) {
  const place = `${box.x},${box.y},${box.w},${box.h}`;
  return box.kind === "box" ? place : `${place} (${box.kind}, ${box.score.toFixed(2)})`;
}

function rectangle(box) {
  const namespace = "http://www.w3.org/2000/svg";
  const shape = document.createElementNS(namespace, "rect");
  const attributes = { x: box.x, y: box.y, width: box.w, height: box.h, class: look(box) };
  for (const [name, value] of Object.entries(attributes)) shape.setAttribute(name, value);
  shape.appendChild(document.createElementNS(namespace, "title")).textContent = describe(box);
  return shape;
}

// One photo's figure. Its boxes are in pixels of the original, whatever size is shown.
class Editor {
  constructor(figure, photo) {
    this.figure = figure;
    this.photo = photo;
    this.svg = figure.querySelector("svg");
    this.start = null; // the event that began a drag
    this.outline = null; // the rectangle that follows the pointer
    // A box that was dropped before and is brought back has to be named in the file.
    for (const box of photo.boxes) box.wasDropped = box.dropped;
    this.draft = new Draft(photo);
    this.draft.restore();

    this.svg.addEventListener("pointerdown", (event) => this.press(event));
    this.svg.addEventListener("pointermove", (event) => this.move(event));
    this.svg.addEventListener("pointerup", (event) => this.release(event));
    this.svg.addEventListener("pointercancel", () => this.endDrag());
    figure.querySelector(".zoom").addEventListener("input", (event) => {
      figure.style.setProperty("--zoom", event.target.value);
    });
    figure.querySelector(".beneath")?.addEventListener("change", (event) => {
      figure.querySelector("img").src = event.target.checked ? photo.original : photo.picture;
    });
    this.show();
  }

  press(event) {
    if (event.button !== 0 || !event.isPrimary) return;
    this.start = event;
    this.corner = this.pointAt(event);
    this.svg.setPointerCapture(event.pointerId);
  }

  move(event) {
    if (!this.start || !this.isDrag(event)) return;
    this.outline?.remove();
    this.outline = this.svg.appendChild(rectangle(this.boxTo(event)));
  }

  release(event) {
    if (!this.start) return;
    if (this.isDrag(event)) {
      this.add(this.boxTo(event));
    } else {
      this.toggle(this.smallestAt(this.corner));
    }
    this.endDrag();
  }

  endDrag() {
    this.start = null;
    this.outline?.remove();
  }

  isDrag(event) {
    const across = event.clientX - this.start.clientX;
    const down = event.clientY - this.start.clientY;
    return Math.hypot(across, down) >= LEAST_DRAG;
  }

  pointAt(event) {
    const frame = this.svg.getBoundingClientRect();
    const [width, height] = this.photo.size;
    const within = (share) => Math.min(Math.max(share, 0), 1);
    return {
      x: within((event.clientX - frame.left) / frame.width) * width,
      y: within((event.clientY - frame.top) / frame.height) * height,
    };
  }

  boxTo(event) {
    const other = this.pointAt(event);
    const x = Math.floor(Math.min(this.corner.x, other.x));
    const y = Math.floor(Math.min(this.corner.y, other.y));
    const w = Math.ceil(Math.max(this.corner.x, other.x)) - x;
    const h = Math.ceil(Math.max(this.corner.y, other.y)) - y;
    return { x, y, w, h, kind: "box", added: true, dropped: false, isNew: true };
  }

  // In a crowd boxes overlap, and a small one could otherwise never be reached.
  smallestAt(point) {
    const across = (box) => box.x <= point.x && point.x <= box.x + box.w;
    const down = (box) => box.y <= point.y && point.y <= box.y + box.h;
    const around = this.photo.boxes.filter((box) => across(box) && down(box));
    return around.sort((one, other) => one.w * one.h - other.w * other.h)[0];
  }

  add(box) {
    if (box.w < 2 || box.h < 2) return;
    this.photo.boxes.push(box);
    this.changed();
  }

  toggle(box) {
    if (!box) return;
    if (box.isNew) {
      this.photo.boxes.splice(this.photo.boxes.indexOf(box), 1);
    } else {
      box.dropped = !box.dropped;
    }
    this.changed();
  }

  changed() {
    this.draft.keep();
    markChanged();
    this.show();
  }

  show() {
    const boxes = this.photo.boxes;
    const largestFirst = [...boxes].sort((one, other) => other.w * other.h - one.w * one.h);
    this.svg.replaceChildren(...largestFirst.map(rectangle));

    const hidden = boxes.filter((box) => !box.dropped).length;
    const summary = `Boxes: ${hidden} hidden, ${boxes.length - hidden} left clear`;
    this.figure.querySelector("summary").textContent = summary;
    this.figure.querySelector("ul").replaceChildren(...boxes.map((box) => this.listItem(box)));
  }

  listItem(box) {
    const item = document.createElement("li");
    const label = item.appendChild(document.createElement("label"));
    const tick = label.appendChild(document.createElement("input"));
    tick.type = "checkbox";
    tick.checked = !box.dropped;
    tick.addEventListener("change", () => this.toggle(box));
    label.append(` ${describe(box)}`);
    return item;
  }
}

// All corrections so far, those of earlier runs too, in the form that --regions reads.
function corrections() {
  const place = ({ x, y, w, h }) => ({ x, y, w, h });
  const entries = photos.map((photo) => ({
    file: photo.file,
    boxes: photo.boxes.filter((box) => !box.dropped && (box.added || box.wasDropped)).map(place),
    drop: photo.boxes.filter((box) => box.dropped).map(place),
  }));
  return entries.filter((entry) => entry.boxes.length || entry.drop.length);
}

function save() {
  const text = JSON.stringify(corrections(), null, 1);
  const link = document.createElement("a");
  link.href = URL.createObjectURL(new Blob([text], { type: "application/json" }));
  link.download = "corrections.json";
  link.click();
  unsaved = false;
  // Once saved, a new box may be in use, so removing it has to be said in the next file.
  for (const photo of photos) {
    for (const box of photo.boxes) {
      box.isNew = false;
      box.wasDropped ||= box.dropped;
    }
  }
  document.getElementById("changes").value =
    "Saved. Run the command with the newest file, and reload this page.";
}

document.querySelectorAll("figure").forEach((figure, index) => {
  if (photos[index].picture) new Editor(figure, photos[index]);
});
document.getElementById("save").addEventListener("click", save);
document.getElementById("draw").addEventListener("change", (event) => {
  document.body.classList.toggle("drawing", event.target.checked);
});
addEventListener("beforeunload", (event) => {
  if (unsaved) event.preventDefault();
});
