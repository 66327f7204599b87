// Makes a report interactive: a step of the tree, or its thumbnail, lays its map over the photograph.

export function addViewer(report) {
  const thumbnails = [...report.querySelectorAll(".maps figure")];
  if (thumbnails.length === 0) return;
  const steps = report.querySelectorAll(".tree .taken"); // in the thumbnails' order; the pointing map has none
  const parts = document.getElementById("viewer").content.cloneNode(true);
  const [overlay, showing, fade] = [".overlay", ".showing", "input"].map((name) => parts.querySelector(name));
  const figure = report.querySelector(".evidence figure");
  overlay.before(figure.querySelector("img"));
  figure.append(parts);

  const maps = thumbnails.map((thumbnail, index) => {
    const button = buttonIn(thumbnail.querySelector("figcaption"));
    const targets = new Map([[thumbnail, button]]);
    if (steps[index]) targets.set(steps[index], buttonIn(steps[index].querySelector("th")));
    const title = steps[index] ? `Step ${index + 1}: ${button.textContent}` : button.textContent;
    return { image: thumbnail.querySelector("img"), title, targets };
  });

  let picked = null;
  function pick(map) {
    picked = map;
    overlay.hidden = fade.disabled = map === null;
    if (map) Object.assign(overlay, { src: map.image.src, alt: map.image.alt });
    showing.textContent = map ? map.title : "Choose a step to see its map here.";
    for (const other of maps) {
      for (const [target, button] of other.targets) {
        target.classList.toggle("picked", other === map);
        button.setAttribute("aria-pressed", other === map);
      }
    }
  }

  for (const map of maps) {
    for (const target of map.targets.keys()) {
      target.addEventListener("click", () => {
        pick(map === picked ? null : map);
        figure.scrollIntoView({ block: "nearest" });
      });
    }
  }
  fade.oninput = () => (overlay.style.opacity = fade.value / 100);
  fade.oninput();
  pick(null);
}

// A real button gives the keyboard and screen readers what a click on the row gives a pointer.
function buttonIn(label) {
  const button = Object.assign(document.createElement("button"), { className: "pick" });
  button.append(label.lastChild);
  label.append(button);
  return button;
}
