const box = element.querySelector(".snippets");
const pre = box.querySelector("pre");
const copy = box.querySelector(".copy");
const tabs = box.querySelectorAll("[data-client]");
let client = "curl";

const show = () => {
  const { address, code } = props.value ?? {};
  const here = (location.origin + location.pathname).replace(/\/$/, "");
  box.hidden = !code;
  pre.textContent = code ? code[client].split(address).join(here) : "";
  copy.textContent = "Copy";
  for (const tab of tabs) tab.setAttribute("aria-pressed", tab.dataset.client === client);
};

for (const tab of tabs) {
  tab.onclick = () => {
    client = tab.dataset.client;
    show();
  };
}
copy.onclick = async () => {
  try {
    await navigator.clipboard.writeText(pre.textContent);
    copy.textContent = "Copied";
  } catch {
    // A page served over plain HTTP from another machine has no clipboard API.
    getSelection().selectAllChildren(pre);
    copy.textContent = document.execCommand("copy") ? "Copied" : "Selected";
  }
};
watch("value", show);
show();
