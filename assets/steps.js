const USUAL_LONGEST_BLOCK = 256;
const update = (props) => ({ __type__: "update", ...props });

/** The most passes that fill the blocks. Each block gets an equal share of the steps, rounded up. */
function plannedPasses(steps, block, length, wholeBlocks) {
  const blocks = Math.ceil(length / block);
  const share = Math.ceil(steps / blocks);
  const last = wholeBlocks ? block : length - (blocks - 1) * block;
  return (blocks - 1) * Math.min(share, block) + Math.min(share, last);
}

/**
 * Updates for Steps, Block length and the record of moves.
 * `moves` names the slider that the user has just moved, and `follow` those that may take a new value.
 */
function fitSteps({ moves, follow = [] }, steps, block, moved, length, { steps_rule: rule }) {
  // The highest value so far, so that a track does not shrink under the thumb.
  if (moves) moved = { ...moved, [moves]: Math.max(moved[moves] ?? 0, { steps, block_length: block }[moves] ?? 0) };
  const record = moves ? moved : update({});
  if (!rule || !(length >= 1) || !(block >= 1)) return [update({}), update({}), record];

  const [forSteps, forBlock] = [{}, {}];
  const follows = (name) => !rule.filling && rule.follow.includes(name) && follow.includes(name) && !(name in moved);
  if (follows("block_length")) forBlock.value = block = length;
  const eachBlock = rule.perBlock ?? (rule.wholeBlocks ? block : Math.min(block, length));
  const useful = rule.filling ? USUAL_LONGEST_BLOCK : Math.ceil(length / block) * eachBlock;
  if (follows("steps")) forSteps.value = steps = Math.min(useful, rule.mostSteps);
  forSteps.maximum = Math.min(Math.max(useful, steps, moved.steps ?? 0, 2), rule.mostSteps);
  forBlock.maximum = Math.max(rule.filling ? USUAL_LONGEST_BLOCK : length, block, moved.block_length ?? 0, 2);

  const passes = rule.filling || rule.perBlock || !(steps >= 1) ? steps : plannedPasses(steps, block, length, rule.wholeBlocks);
  const why = passes > steps ? "each block gets an equal share" : "each pass commits a token or more";
  forSteps.info = passes === steps ? rule.help : `Runs up to ${passes} ${passes === 1 ? "pass" : "passes"}, as ${why}.`;
  return [update(forSteps), update(forBlock), record];
}
