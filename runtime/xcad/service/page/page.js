// The page shows at most one result, and only ever that of the newest image.

import { followCaptures } from "./captures.js";
import { addViewer } from "./viewer.js";

const element = (id) => document.getElementById(id);
const watching = "watching" in document.body.dataset;
const IDLE = watching ? "Waiting for the next capture." : "Ready.";
const REFUSED = "That token was refused.";
const SETUP_MS = 2000;

let turn = new AbortController();
let following = false;

async function request(address, options = {}) {
  const token = sessionStorage.getItem("token");
  const response = await fetch(address, { ...options, headers: token ? { Authorization: `Bearer ${token}` } : {} });
  if (response.status === 401 && element("login").hidden) {
    element("login").hidden = false;
    element("token").focus();
  }
  return response;
}

// Everything that changes the image begins here: the last result goes, and any answer still on its way is void.
function begin(status) {
  turn.abort();
  turn = new AbortController();
  element("result").replaceChildren();
  element("status").textContent = status;
  element("offer").hidden = element("print").disabled = element("clear").disabled = true;
  return turn.signal;
}

function offer(label, action) {
  Object.assign(element("offer"), { textContent: label, onclick: action, hidden: false });
}

function show(sheet, name) {
  element("result").replaceChildren(sheet);
  if (!sheet.matches(".report")) sheet.querySelector(".name").textContent = name; // the status isn't printed
  const headline = sheet.querySelector(".headline").textContent;
  element("status").replaceChildren(Object.assign(document.createElement("bdi"), { textContent: name }), `: ${headline}`);
  element("print").disabled = !sheet.matches(".report");
  element("clear").disabled = false;
  scrollTo(0, 0);
}

function failure(reason) {
  const sheet = element("failure").content.firstElementChild.cloneNode(true);
  sheet.querySelector(".reason").textContent = reason.charAt(0).toUpperCase() + reason.slice(1);
  return sheet;
}

async function sheetOf(response) {
  if (!response.headers.get("Content-Type").startsWith("text/html")) {
    return failure((await response.json()).reason.message);
  }
  const sheet = new DOMParser().parseFromString(await response.text(), "text/html").querySelector(".report");
  addViewer(document.adoptNode(sheet));
  return sheet;
}

async function diagnose(name, address, body, force = false) {
  const signal = begin(`Analysing ${name}…`);
  let sheet, status;
  try {
    const response = await request(`${address}&force=${force}`, { method: "POST", body, signal });
    sheet = await sheetOf(response);
    status = response.status;
  } catch {
    sheet = failure("The service didn't answer, or the file couldn't be read.");
  }
  if (signal.aborted) return;
  show(sheet, name);
  if (status === 422 && sheet.matches(".report")) {
    offer("Diagnose it anyway", () => diagnose(name, address, body, true));
  } else if ([undefined, 401, 408, 503].includes(status)) {
    offer("Try again", () => diagnose(name, address, body, force));
  }
}

function take(files) {
  if (files.length !== 1) {
    begin("");
    const reason = files.length ? "Give one image file at a time." : "That was text or a link. Give the image itself.";
    return show(failure(reason), `${files.length || "No"} files`);
  }
  const form = new FormData();
  form.append("image", files[0]);
  diagnose(files[0].name, "v1/diagnose?format=html", form);
}

function onCapture({ id, stage, name, time }, fromBefore) {
  const open = () => diagnose(name, `capture?id=${id}`);
  if (stage !== "finished") begin(stage === "arriving" ? `Receiving ${name}…` : IDLE);
  else if (!fromBefore) open();
  else {
    begin(IDLE); // a capture from before the page was opened may be the last patient's
    offer(`Show the last capture, of ${time}`, open);
  }
}

function onContact(inContact) {
  element("lost").hidden = inContact;
  element("result").hidden = element("print").hidden = !inContact;
  element("status").hidden = !inContact && element("status").textContent !== REFUSED;
}

// A service that starts again may have another model, or watch a folder whose captures this page would never show.
async function reloadIfChanged() {
  const setup = await fetch("setup", { signal: AbortSignal.timeout(SETUP_MS) })
    .then((response) => response.ok && response.text())
    .catch(() => null);
  if (setup && setup !== document.body.dataset.setup) location.reload();
}

async function connect() {
  const response = await request("v1/model").catch(() => null);
  if (!response?.ok) {
    const refused = sessionStorage.getItem("token") ? REFUSED : "";
    element("status").textContent = response?.status === 401 ? refused : "The service didn't answer. Reload the page.";
    return;
  }
  const model = await response.json();
  element("login").hidden = true;
  element("model").textContent = `${model.name} ${model.version}`;
  element("use").textContent = model.intended_use;
  if (watching && !following) followCaptures(request, onCapture, onContact);
  else if (!element("result").hasChildNodes()) element("status").textContent = IDLE;
  following = watching;
}

element("choose").onclick = () => element("file").click();
element("print").onclick = () => print();
element("clear").onclick = () => {
  begin(IDLE);
  element("choose").focus();
};
element("file").onchange = ({ target }) => {
  if (target.files.length) take([...target.files]);
  target.value = ""; // or choosing the same name again would do nothing
};
element("login").onsubmit = (event) => {
  event.preventDefault();
  sessionStorage.setItem("token", element("token").value);
  element("token").value = "";
  connect();
};
addEventListener("paste", (event) => event.target === element("token") || take([...event.clipboardData.files]));
addEventListener("dragstart", (event) => event.preventDefault()); // a map dropped on the page would be diagnosed
addEventListener("dragover", (event) => {
  event.preventDefault();
  document.body.classList.add("dragging");
});
addEventListener("dragleave", () => document.body.classList.remove("dragging"));
addEventListener("drop", (event) => {
  event.preventDefault();
  document.body.classList.remove("dragging");
  take([...event.dataTransfer.files]);
});
addEventListener("pagehide", () => begin(IDLE)); // the Back button must not bring a result back

setInterval(reloadIfChanged, SETUP_MS);
connect();
