// Verdicts on a review page. They are kept in the browser, and saved as verdicts.csv.
const list = document.querySelector(".cards");
const cards = [...list.children];
const storageKey = `mahal ${list.dataset.review}`;
let verdicts = {};
try {
  verdicts = JSON.parse(localStorage.getItem(storageKey)) || {};
} catch {} // a browser may allow a local file no storage

function show() {
  for (const card of cards) {
    const verdict = verdicts[card.dataset.row];
    if (verdict) card.dataset.verdict = verdict;
    else delete card.dataset.verdict;
    for (const button of card.querySelectorAll("button")) {
      button.setAttribute("aria-pressed", button.value === verdict);
    }
  }
  document.getElementById("count").textContent = `${Object.keys(verdicts).length} marked.`;
}

// The same verdict again takes it back.
function mark(card, verdict) {
  const row = card.dataset.row;
  if (verdicts[row] === verdict) delete verdicts[row];
  else verdicts[row] = verdict;
  show();
  try {
    localStorage.setItem(storageKey, JSON.stringify(verdicts));
  } catch {}
}

list.addEventListener("click", ({ target }) => {
  if (target.matches("button")) mark(target.closest(".card"), target.value);
});

document.addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey || !cards.length) return;
  const card = document.activeElement.closest(".card") || cards[0];
  const verdict = { f: "fine", b: "bad", l: card.dataset.label && "label" }[event.key];
  if (verdict) mark(card, verdict);
  const step = verdict ? 1 : { j: 1, k: -1 }[event.key];
  if (step) (cards[cards.indexOf(card) + step] || card).focus();
});

document.getElementById("save").addEventListener("click", () => {
  const rows = document.querySelector("[data-rows]").dataset.rows;
  const lines = cards.filter((card) => card.dataset.verdict).map(({ dataset }) => {
    if (dataset.verdict !== "label") return `${dataset.row},${dataset.verdict},,${rows}`;
    return `${dataset.row},fine,"${JSON.parse(dataset.label).replaceAll('"', '""')}",${rows}`;
  });
  const header = "row,verdict,label,file_rows";
  const link = document.createElement("a");
  link.href = URL.createObjectURL(new Blob([[header, ...lines, ""].join("\n")]));
  link.download = "verdicts.csv";
  link.click();
});

show();
