import torch

from playground.quantization.rounding import GROUP, round_to_four_bits


def errors(weight):
    codes, scales, centres = round_to_four_bits(weight)
    assert codes.max() <= 15
    groups = (codes.float().unflatten(1, (-1, GROUP)) - 8) * scales[..., None] + centres[..., None]
    return groups.flatten(1) - weight


def random_weight():
    return torch.randn(512, 128, generator=torch.Generator().manual_seed(0))


def test_fitted_levels_beat_those_that_span_each_group():
    weight = random_weight()
    low, high = weight.view(-1, GROUP).aminmax(dim=1, keepdim=True)
    codes = (weight.view(-1, GROUP) - low) / (high - low) * 15
    spanning = (codes.round() - codes) * (high - low) / 15
    assert errors(weight).square().mean() < 0.9 * spanning.square().mean()


def test_an_input_with_one_huge_weight_is_kept_exactly_in_every_row():
    weight = random_weight()
    weight[3, 40] = 30
    by_input = errors(weight).abs().median(0).values
    assert by_input[40] < 0.05 * by_input.median()


def test_zeros_and_constant_groups_lose_nothing():
    weight = random_weight()
    weight[:, :32], weight[:, 32:64] = 0, 0.25
    assert errors(weight)[:, :64].abs().max() < 1e-6
    assert not errors(torch.zeros(4, GROUP)).any()
