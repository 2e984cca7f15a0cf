"""A tiny DiffusionGemma with random weights, and a tokenizer built like Gemma's."""

import string

import torch
from transformers import DiffusionGemmaConfig, DiffusionGemmaForBlockDiffusion, GemmaTokenizer

MARKERS = ["<|turn>", "<turn|>", "<|channel>", "<channel|>"]
TEMPLATE = (
    "{{ bos_token }}{% for m in messages %}{{ '<|turn>' ~ m.role ~ '\n' ~ m.content ~ '<turn|>\n' }}"
    "{% endfor %}{{ '<|turn>model\n' }}"
)


def write_tiny_gemma(folder):
    pieces = ["<pad>", "<eos>", "<bos>", "<unk>", "<mask>", *MARKERS, "▁", "\n", *string.ascii_letters]
    pieces += [f"<0x{byte:02X}>" for byte in range(256)]
    vocabulary = {piece: index for index, piece in enumerate(pieces)}
    tokenizer = GemmaTokenizer(vocabulary, [], extra_special_tokens=MARKERS, chat_template=TEMPLATE)
    tokenizer.save_pretrained(folder)

    shared = {"num_attention_heads": 2, "num_key_value_heads": 1, "head_dim": 32, "intermediate_size": 128}
    text = {
        "vocab_size": 320,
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
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        model = DiffusionGemmaForBlockDiffusion(config)
    # Sharper logits, so that positions differ in entropy and the sampler has something to choose.
    model.model.decoder.norm.weight.data *= 6
    model.generation_config.update(eos_token_id=[1, vocabulary["<turn|>"]], pad_token_id=0)
    model.save_pretrained(folder)
    return folder
