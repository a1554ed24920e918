// The server has the same limit. This spares the upload.
const file = document.querySelector("[data-limit]");
file?.addEventListener("change", () => {
  file.setCustomValidity(file.files[0]?.size > Number(file.dataset.limit) ? file.dataset.tooLarge : "");
  file.reportValidity();
});

const choice = document.getElementById("choice");
if (choice) {
  const all = document.getElementById("tick-shown");
  const filter = document.getElementById("filter");
  const reads = document.getElementById("accept-reads");
  const operations = [...document.querySelectorAll(".reach-operation")].map((row) => ({
    row,
    box: row.querySelector("input"),
    text: row.textContent.toLowerCase(),
  }));
  const shown = () => operations.filter(({ row }) => !row.hidden);

  const update = () => {
    const words = filter.value.toLowerCase().split(/\s+/);
    for (const { row, text } of operations) row.hidden = !words.every((word) => text.includes(word));
    const ticked = operations.filter(({ box }) => box.checked);
    // One field for all, since the server refuses a form of over a thousand.
    choice.elements.chosen.value = ticked.map(({ box }) => box.value).join(" ");
    document.getElementById("ticked-count").textContent = ticked.length;
    document.getElementById("no-match").hidden = shown().length > 0;
    for (const badge of document.querySelectorAll("[data-if-reads]")) {
      badge.hidden = (badge.dataset.ifReads === "on") !== reads.checked;
    }
    all.checked = shown().length > 0 && shown().every(({ box }) => box.checked);
    all.indeterminate = !all.checked && shown().some(({ box }) => box.checked);
  };

  all.addEventListener("change", () => {
    for (const { box } of shown()) box.checked = all.checked;
    update();
  });
  reads?.addEventListener("change", () => {
    for (const { row, box } of operations) box.checked ||= reads.checked && !!row.querySelector("[data-if-reads]");
    update();
  });
  filter.addEventListener("input", update);
  document.getElementById("operations").addEventListener("change", update);
  // Going back to the page restores its ticks without a change event.
  window.addEventListener("pageshow", update);
  update();
}
