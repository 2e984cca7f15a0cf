/** Saves each file that the server puts in the `download` prop. */
watch("download", () => {
  const { name, uri } = props.download;
  if (uri) Object.assign(document.createElement("a"), { download: name, href: uri }).click();
});
