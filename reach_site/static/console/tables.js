const form = document.getElementById("tables");
if (form) {
  const filter = document.getElementById("filter");
  const tables = [...form.querySelectorAll("[data-table]")].map((row) => {
    const columns = [...row.querySelectorAll("[data-column]")];
    const name = row.dataset.table;
    return {
      row,
      name,
      columns,
      all: row.querySelector("[data-all]"),
      every: row.querySelector("[data-every]"),
      text: [name, ...columns.map((box) => box.dataset.column)].join(" ").toLowerCase(),
    };
  });

  const update = () => {
    const words = filter.value.toLowerCase().split(/\s+/);
    const opened = [];
    let columnCount = 0;
    for (const { row, name, columns, all, every, text } of tables) {
      const ticked = columns.filter((box) => box.checked).map((box) => box.dataset.column);
      row.hidden = !words.every((word) => text.includes(word));
      all.checked = ticked.length === columns.length;
      all.indeterminate = !all.checked && ticked.length > 0;
      every.disabled = !all.checked;
      every.checked &&= all.checked;
      if (ticked.length) opened.push([name, every.checked ? "*" : ticked]);
      columnCount += ticked.length;
    }
    form.querySelector("[name=tables]").value = JSON.stringify(Object.fromEntries(opened));
    document.getElementById("table-count").textContent = opened.length;
    document.getElementById("column-count").textContent = columnCount;
    document.getElementById("no-match").hidden = tables.some(({ row }) => !row.hidden);
  };

  for (const { row, columns, all } of tables) {
    all.addEventListener("change", () => {
      for (const box of columns) box.checked = all.checked;
      // So that the person sees what they have just opened.
      row.querySelector("details").open ||= all.checked;
    });
  }
  form.addEventListener("change", update);
  filter.addEventListener("input", update);
  // Going back to the page restores its ticks without a change event.
  window.addEventListener("pageshow", update);
  update();
}
