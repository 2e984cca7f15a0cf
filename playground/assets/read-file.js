// The server refuses anything larger, so there is no need to read a whole film that was dropped by mistake.
const MOST_BYTES_SENT = 50_000_001;

function readFile(file, done) {
  const reader = new FileReader();
  reader.onload = () => done({ file: reader.result });
  reader.readAsDataURL(file.slice(0, MOST_BYTES_SENT));
}
