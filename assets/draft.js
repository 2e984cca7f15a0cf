const playerIn = (id) => document.querySelector(`#${id} .player`);

function readDraft(key) {
  try {
    return (window.playgroundDraft = JSON.parse(sessionStorage.getItem(key)) ?? {});
  } catch {
    return {}; // the browser allows no storage here
  }
}

/** Not before the old draft is back, or a second reload would replace it with the defaults. */
function allowSaving() {
  window.playgroundDraftIsBack = true;
}

function saveDraft(key, players, values) {
  // A tab that has not been opened has no player yet, so it keeps the run of the old draft.
  const runs = players.map((id, i) => (playerIn(id) ? playerIn(id).dataset.run : window.playgroundDraft?.runs?.[i]));
  try {
    if (window.playgroundDraftIsBack) sessionStorage.setItem(key, JSON.stringify({ values, runs }));
  } catch {
    // The browser allows no storage here.
  }
}
