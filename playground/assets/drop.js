// Takes the files that are dropped anywhere on the page, unless a nearer part has taken them.
const holdsFiles = (event) => event.dataTransfer?.types.includes("Files");
document.addEventListener("dragover", (event) => holdsFiles(event) && event.preventDefault());
document.addEventListener("drop", (event) => {
  if (!holdsFiles(event) || event.defaultPrevented) return;
  event.preventDefault();
  sendFile(event.dataTransfer.files[0]).then((data) => trigger("dropped", data));
});
