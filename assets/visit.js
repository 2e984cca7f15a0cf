// One visit to the page: who the visitor is, whether the server is still there, and when to save the draft.
const SECONDS_IN_400_DAYS = 400 * 24 * 3600; // the longest that browsers keep a cookie
const CHECK_EVERY_MS = 4000;
const TROUBLES = {
  lost: "The server cannot be reached. This page keeps trying.",
  restarted: "The server has restarted. Reload the page; your chat and settings stay.",
  locked: "This server needs its key again. Reload the page to enter it; your chat and settings stay.",
};

/** A random name, under which a shared server keeps this browser's history. */
function renewVisitorCookie() {
  const known = document.cookie.match(/(?:^|; )playground-visitor=(\w{32})/)?.[1];
  const name = known ?? Array.from(crypto.getRandomValues(new Uint8Array(16)), (byte) => byte.toString(16).padStart(2, "0")).join("");
  const embedded = window.top !== window && location.protocol === "https:"; // as on a Space's own page
  const reach = embedded ? "SameSite=None; Secure; Partitioned" : "SameSite=Lax";
  document.cookie = `playground-visitor=${name}; Path=/; Max-Age=${SECONDS_IN_400_DAYS}; ${reach}`;
}

async function findTrouble() {
  try {
    const reply = await fetch(`${location.pathname.replace(/\/?$/, "/")}gradio_api/app_id`, { cache: "no-store" });
    if (!reply.ok) return reply.status === 401 ? "locked" : "lost";
    const server = await reply.text();
    return (findTrouble.first ??= server) === server ? null : "restarted";
  } catch {
    return leaving ? null : "lost";
  }
}

async function checkConnection() {
  if (document.hidden || checkConnection.busy) return;
  checkConnection.busy = true;
  const trouble = await findTrouble();
  checkConnection.busy = false;
  const banner = element.querySelector(".connection");
  banner.hidden = !trouble;
  banner.querySelector("span").textContent = TROUBLES[trouble] ?? "";
  banner.querySelector("button").hidden = trouble === "lost";
  document.body.toggleAttribute("data-cut-off", Boolean(trouble));
  if (trouble) document.dispatchEvent(new CustomEvent("playground-cut-off"));
}

let leaving = false;
try {
  renewVisitorCookie();
} catch {
  // A sandboxed frame has no cookies. Its history lasts until a reload.
}
checkConnection();
setInterval(checkConnection, CHECK_EVERY_MS);
document.addEventListener("click", ({ target }) => target.closest("button.primary") && checkConnection());
element.querySelector(".connection button").onclick = () => location.reload();
document.addEventListener("visibilitychange", checkConnection);
addEventListener("beforeunload", () => {
  leaving = true;
  setTimeout(() => (leaving = false), CHECK_EVERY_MS); // a download also fires this, and the page stays
});

// Gradio hands over its values only asynchronously, so the draft cannot wait until the page is left.
for (const type of ["input", "change", "click", "playground-begun"]) {
  document.addEventListener(type, () => setTimeout(() => trigger("drafted")));
}
setInterval(() => document.hidden || trigger("drafted"), 1000); // for what the server has changed
