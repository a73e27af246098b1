const byId = (id) => document.getElementById(id);
const models = [...document.querySelectorAll("details.model")];

function filter() {
  const words = byId("search").value.toLowerCase().split(/\s+/);
  const status = byId("status").value;
  for (const model of models) {
    const name = model.dataset.name.toLowerCase();
    const hasStatus = !status || model.dataset.status === status;
    model.hidden = !(hasStatus && words.every((word) => name.includes(word)));
  }
  byId("none").hidden = models.some((model) => !model.hidden);
}

function openShown(open) {
  for (const model of models) if (!model.hidden) model.open = open;
}

byId("search").addEventListener("input", filter);
byId("status").addEventListener("input", filter);
byId("open").addEventListener("click", () => openShown(true));
byId("close").addEventListener("click", () => openShown(false));
byId("controls").hidden = false;
