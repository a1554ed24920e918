// Shows only the fields of the chosen type of channel, and marks those that it requires. The server ignores the rest.

const type = document.getElementById("id_type");

function showFields() {
  const has = (types) => types.split(" ").includes(type.value) && type.value !== "";
  for (const input of type.form.querySelectorAll("[data-types]")) {
    const row = input.closest(".reach-row");
    const required = has(input.dataset.requiredFor);
    row.hidden = !has(input.dataset.types);
    row.querySelector(".reach-label").classList.toggle("reach-required", required);
    input.required = required && !row.querySelector(".reach-kept");
  }
  for (const section of type.form.querySelectorAll("section")) {
    section.hidden = !section.querySelector(".reach-row:not([hidden])");
  }
}

type.addEventListener("change", showFields);
addEventListener("pageshow", showFields);
showFields();
