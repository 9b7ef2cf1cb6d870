// Shows a column's figures under its chart, for a mouse, a keyboard and a finger.

function show(event) {
  const column = event.target.closest?.(".column");
  if (!column) return false;
  for (const each of column.closest("figure").querySelectorAll("[data-day]")) {
    each.classList.toggle("chosen", each.dataset.day === column.dataset.day);
  }
  return true;
}

let byMouse = true;
addEventListener("pointerdown", (event) => (byMouse = event.pointerType === "mouse"));
addEventListener("pointerover", show);
addEventListener("focusin", show);
// A finger cannot hover, so a tap only chooses the column. Its figures are links too.
addEventListener("click", (event) => show(event) && event.detail && !byMouse && event.preventDefault());
