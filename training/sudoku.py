"""Trains the built-in Sudoku model: `python -m training.sudoku assets/sudoku`.

It learns as every masked diffusion model does: some cells of a solved grid are masked, and it predicts them.
It is told neither the rules nor an order. All is seeded, so one kind of processor gives the same weights.
"""

import argparse
import time
from copy import deepcopy
from pathlib import Path
from random import Random

import torch
from tokenizers import Tokenizer, decoders, models
from torch import Tensor
from transformers import BertConfig, BertForMaskedLM, PreTrainedTokenizerFast

from playground.engines.sudoku.grids import CELLS, DIGITS, UNITS, random_solution

SEED = 0
STEPS = 8_000
BATCH = 32
SOLUTIONS = 2_000
MOST_BLANKS = 60
MASK = 0  # a digit is its own token id
WIDTH, LAYERS, HEADS = 96, 6, 6


def new_model() -> BertForMaskedLM:
    """A stock BERT whose heads start out looking along a cell's row, column or box, which saves minutes."""
    config = BertConfig(
        vocab_size=10,
        hidden_size=WIDTH,
        num_hidden_layers=LAYERS,
        num_attention_heads=HEADS,
        intermediate_size=256,
        hidden_act="relu",
        hidden_dropout_prob=0.0,
        attention_probs_dropout_prob=0.0,
        max_position_embeddings=CELLS,
        type_vocab_size=1,
        pad_token_id=None,
        tie_word_embeddings=False,
        initializer_range=0.04,
    )
    model = BertForMaskedLM(config)
    model.set_attn_implementation("eager")  # the fused one learns at half the speed in bfloat16
    embeddings = model.bert.embeddings
    with torch.no_grad():
        units = torch.nn.functional.one_hot(torch.tensor(UNITS)).flatten(1)
        embeddings.position_embeddings.weight.zero_()[:, :27] = 2.0 * units
        embeddings.word_embeddings.weight.normal_(std=0.4)[:, :27] = 0
        embeddings.token_type_embeddings.weight.zero_()
        for name, projection in model.named_parameters():
            if name.endswith(("query.weight", "key.weight")):
                for head, weight in enumerate(projection.chunk(HEADS)):
                    unit = 9 * (head % 3)
                    weight[:9, unit : unit + 9] += 1.2 * torch.eye(9)
    return model


def shuffled_lines(count: int) -> Tensor:
    """Orders of the nine rows or columns that keep each band of three together."""
    bands, within = torch.rand(count, 3, 1).argsort(1), torch.rand(count, 3, 3).argsort(2)
    return (3 * bands + within).flatten(1)


def examples(solutions: Tensor) -> tuple[Tensor, Tensor]:
    """Masked grids and their solutions. Shuffling lines and digits makes each one new."""
    cells = 9 * shuffled_lines(BATCH)[:, :, None] + shuffled_lines(BATCH)[:, None, :]
    grids = solutions[torch.randint(len(solutions), (BATCH,))].gather(1, cells.flatten(1))
    grids = torch.rand(BATCH, 9).argsort(1).gather(1, grids - 1) + 1
    # Nearly full grids are soon learnt, so most examples have many blanks.
    blanks = (MOST_BLANKS * torch.rand(BATCH, 1) ** 0.4).ceil()
    return grids.masked_fill(torch.rand(BATCH, CELLS).argsort(1) < blanks, MASK), grids


def save(model: BertForMaskedLM, folder: Path) -> None:
    model.config.task = "sudoku"  # so that the playground reads its prompts as puzzles
    deepcopy(model).half().save_pretrained(folder)
    ids = {token: index for index, token in enumerate(["[MASK]", *DIGITS])}
    tokenizer = Tokenizer(models.BPE(ids, merges=[], unk_token="[MASK]"))
    tokenizer.decoder = decoders.Fuse()
    PreTrainedTokenizerFast(tokenizer_object=tokenizer, mask_token="[MASK]").save_pretrained(folder)


def train(folder: Path, steps: int) -> None:
    torch.set_num_threads(1)
    torch.manual_seed(SEED)
    random = Random(SEED)
    solutions = torch.tensor([random_solution(random) for _ in range(SOLUTIONS)])
    model = new_model()
    matrices = [weight for weight in model.bert.encoder.parameters() if weight.ndim == 2]
    others = [weight for weight in model.parameters() if not any(weight is matrix for matrix in matrices)]
    optimizers = [
        torch.optim.Muon(matrices, lr=6e-3, weight_decay=0.01),
        torch.optim.AdamW(others, lr=2e-3, betas=(0.9, 0.98), weight_decay=0.0, fused=True),
    ]
    schedules = [
        torch.optim.lr_scheduler.LambdaLR(
            each, lambda step: min((step + 1) / 20, 1, 1.5 * (1 - step / steps))
        )
        for each in optimizers
    ]
    losses = []
    for step in range(1, steps + 1):
        masked, grids = examples(solutions)
        with torch.autocast("cpu", torch.bfloat16):
            loss = model(masked, labels=grids.masked_fill(masked != MASK, -100)).loss
        model.zero_grad()
        loss.backward()
        for optimizer, schedule in zip(optimizers, schedules, strict=True):
            optimizer.step()
            schedule.step()
        losses.append(loss.item())
        if step % max(steps // 20, 1) == 0 or step == steps:
            print(
                f"step {step}: loss {sum(losses) / len(losses):.4f}, {time.process_time():.0f} s", flush=True
            )
            losses.clear()
            save(model, folder)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where the model is saved, 20 times on the way")
    parser.add_argument("--steps", type=int, default=STEPS)
    arguments = parser.parse_args()
    train(arguments.folder, arguments.steps)
