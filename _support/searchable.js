// Search and sort for each table in a cell of class `searchable`. _report/lookup.py may supply further rows.
const PAGE = 20;
// Whole words, so that A1 does not find A14. A1(M) and 12.5 are each one word.
const wordsOf = (text) => text.toLowerCase().replace(/\(m\)/g, "m").match(/[\p{L}\p{N}]+(?:\.\d+)?/gu) ?? [];
const asNumber = (text) => Number(text.replace("−", "-").replace(/[^\d.-]/g, "") || NaN);

function rowsOf(table, further) {
  const shown = [...table.tBodies[0].rows];
  const texts = further?.rows ?? shown.map((row) => [...row.cells].map((cell) => cell.textContent.trim()));
  const element = (at) => {
    if (shown[at]) return shown[at];
    const row = shown[0].cloneNode(true);
    texts[at].forEach((text, column) => (row.cells[column].textContent = text));
    return row;
  };
  return texts.map((cells, at) => ({
    cells,
    words: new Set(wordsOf(further?.searched[at] ?? cells.join(" "))),
    element: () => element(at),
  }));
}

function makeSearchable(table) {
  const cell = table.parentElement;
  const data = document.querySelector(`script[data-rows-of="${table.closest("[id^=tbl-]")?.id}"]`);
  const further = data && JSON.parse(data.textContent);
  const rows = rowsOf(table, further);
  table.insertAdjacentHTML("beforebegin", '<input type="search" placeholder="Search by whole words" aria-label="Search this table"><p role="status"></p>');
  table.insertAdjacentHTML("afterend", '<button type="button">Show more</button>');
  const [input, status, more] = ["input", "[role=status]", "button"].map((part) => cell.querySelector(part));
  let shown = PAGE;

  function show() {
    const wanted = wordsOf(input.value);
    const found = rows.filter((row) => wanted.every((word) => row.words.has(word)));
    table.tBodies[0].replaceChildren(...found.slice(0, shown).map((row) => row.element()));
    status.textContent = (further?.status ?? `FOUND of ${rows.length} rows.`).replace("FOUND", found.length.toLocaleString("en"));
    more.hidden = found.length <= shown;
  }

  const headings = [...table.tHead.rows[0].cells];
  headings.forEach((heading, column) => {
    heading.classList.add("sort");
    heading.tabIndex = 0;
    heading.addEventListener("keydown", (event) => event.key === "Enter" && heading.click());
    heading.addEventListener("click", () => {
      const sign = heading.ariaSort === "ascending" ? -1 : 1;
      const isNumber = heading.style.textAlign === "right" || column === 0 && rows.every((row) => /^[\d,]+$/.test(row.cells[0]));
      const compare = (a, b) => (isNumber ? asNumber(a) - asNumber(b) || 0 : a.localeCompare(b, "en", { numeric: true }));
      rows.sort((one, other) => sign * compare(one.cells[column], other.cells[column]));
      headings.forEach((each) => (each.ariaSort = null));
      heading.ariaSort = sign > 0 ? "ascending" : "descending";
      show();
    });
  });
  input.addEventListener("input", () => ((shown = PAGE), show()));
  more.addEventListener("click", () => ((shown += 5 * PAGE), show()));
  show();
}

addEventListener("DOMContentLoaded", () => document.querySelectorAll(".searchable table").forEach(makeSearchable));
