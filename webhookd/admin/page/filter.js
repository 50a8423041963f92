const input = document.querySelector("input");
const rows = [...document.querySelectorAll("tbody tr")];
const texts = rows.map((row) => [...row.cells].map((cell) => cell.textContent).join(" ").toLowerCase());

function filter() {
  const words = input.value.toLowerCase().split(/\s+/);
  rows.forEach((row, index) => (row.hidden = !words.every((word) => texts[index].includes(word))));
  document.querySelector("output").textContent = `${rows.filter((row) => !row.hidden).length} of ${rows.length} shown`;
}

input.addEventListener("input", filter);
for (const bar of document.querySelectorAll(".charts button")) {
  bar.addEventListener("click", () => {
    input.value = input.value === bar.value ? "" : bar.value;
    filter();
  });
}
filter();
