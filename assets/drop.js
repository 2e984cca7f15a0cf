// Takes the files that are dropped anywhere on the page, unless a nearer part has taken them.
const holdsFiles = (event) => event.dataTransfer?.types.includes("Files");
const isTrace = (file) => /\.(json|html?)$/i.test(file.name);
const take = (file) => file && sendFile(file).then((data) => trigger(isTrace(file) ? "trace" : "dropped", data));
document.addEventListener("dragover", (event) => holdsFiles(event) && event.preventDefault());
document.addEventListener("drop", (event) => {
  if (!holdsFiles(event) || event.defaultPrevented) return;
  event.preventDefault();
  take(event.dataTransfer.files[0]);
});
document.addEventListener("playground-file", (event) => take(event.detail));
