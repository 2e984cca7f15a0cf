"""A tiny DiffusionGemma with random weights, and a tokenizer built like Gemma's."""

import string

import torch
from transformers import DiffusionGemmaConfig, DiffusionGemmaForBlockDiffusion, GemmaTokenizer
from transformers.models.gemma4.image_processing_pil_gemma4 import Gemma4ImageProcessorPil

MARKERS = ["<|turn>", "<turn|>", "<|channel>", "<channel|>"]
TEMPLATE = (
    "{{ bos_token }}{% for m in messages %}{{ '<|turn>' ~ m.role ~ '\n' ~ m.content ~ '<turn|>\n' }}"
    "{% endfor %}{{ '<|turn>model\n' }}"
)
PICTURE_MARKERS = {"boi_token": "<|image>", "image_token": "<|image|>", "eoi_token": "<image|>"}
TOOL_MARKERS = ["<|tool_call>", "<tool_call|>", '<|"|>']
FULL_TEMPLATE = (
    "{{ bos_token }}{% if enable_thinking %}{{ '<|turn>system\nThink<turn|>\n' }}{% endif %}"
    "{% for m in messages %}{{ '<|turn>' ~ m.role ~ '\n' }}"
    "{% if m.content is string %}{{ m.content }}{% else %}"
    "{% for p in m.content %}{{ '<|image|>' if p.type == 'image' else p.text }}{% endfor %}{% endif %}"
    "{{ '<turn|>\n' }}{% endfor %}{{ '<|turn>model\n' }}"
)


def write_tiny_gemma(folder, full=False):
    """A `full` one has the tokens and the template for pictures and thinking."""
    pieces = ["<pad>", "<eos>", "<bos>", "<unk>", "<mask>", *MARKERS, "▁", "\n", *string.ascii_letters]
    pieces += [f"<0x{byte:02X}>" for byte in range(256)]
    pieces += [*PICTURE_MARKERS.values(), *TOOL_MARKERS] * full
    vocabulary = {piece: index for index, piece in enumerate(pieces)}
    markers, template = (pieces[-6:] + MARKERS, FULL_TEMPLATE) if full else (MARKERS, TEMPLATE)
    tokenizer = GemmaTokenizer(vocabulary, [], extra_special_tokens=markers, chat_template=template)
    tokenizer.save_pretrained(folder)

    shared = {"num_attention_heads": 2, "num_key_value_heads": 1, "head_dim": 32, "intermediate_size": 128}
    text = {
        "vocab_size": 352 if full else 320,
        "hidden_size": 128,
        "num_hidden_layers": 2,
        "layer_types": ["sliding_attention", "full_attention"],
        "sliding_window": 16,
        "global_head_dim": 32,
        "max_position_embeddings": 256,
        "num_experts": 8,
        "top_k_experts": 2,
        "moe_intermediate_size": 128,
    }
    vision = {"hidden_size": 16, "num_hidden_layers": 1, "position_embedding_size": 16}
    config = DiffusionGemmaConfig(text_config=shared | text, vision_config=shared | vision, canvas_length=8)
    if full:
        config.update({f"{name}_id": vocabulary[piece] for name, piece in PICTURE_MARKERS.items()})
        config.vision_config.position_embedding_size = 64
        Gemma4ImageProcessorPil(max_soft_tokens=70).save_pretrained(folder)
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        model = DiffusionGemmaForBlockDiffusion(config)
    # Sharper logits, so that positions differ in entropy and the sampler has something to choose.
    model.model.decoder.norm.weight.data *= 6
    model.generation_config.update(eos_token_id=[1, vocabulary["<turn|>"]], pad_token_id=0)
    model.save_pretrained(folder)
    return folder
