// The server refuses anything larger, so there is no need to send a whole film that was dropped by mistake.
const MOST_BYTES_SENT = 50_000_001;

async function sendFile(file) {
  const { path } = await upload(new File([file.slice(0, MOST_BYTES_SENT)], "picture"));
  return { file: { path } };
}
