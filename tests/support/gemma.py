"""A tiny DiffusionGemma with random weights, and a tokenizer built like Gemma's."""

import json
import string

import torch
from transformers import DiffusionGemmaConfig, DiffusionGemmaForBlockDiffusion, GemmaTokenizer
from transformers.models.gemma4.image_processing_pil_gemma4 import Gemma4ImageProcessorPil

from playground.sampling.denoiser import Query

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


def write_tiny_gemma(folder, full=False, **sizes):
    """A `full` one has the tokens and the template for pictures and thinking."""
    pieces = ["<pad>", "<eos>", "<bos>", "<unk>", "<mask>", *MARKERS, "▁", "\n", *string.ascii_letters]
    pieces += [f"<0x{byte:02X}>" for byte in range(256)]
    pieces += [*PICTURE_MARKERS.values(), *TOOL_MARKERS] * full
    pieces += ["▁b"]
    vocabulary = {piece: index for index, piece in enumerate(pieces)}
    merges = [("▁", "b")]
    markers, template = (pieces[-7:-1] + MARKERS, FULL_TEMPLATE) if full else (MARKERS, TEMPLATE)
    tokenizer = GemmaTokenizer(vocabulary, merges, extra_special_tokens=markers, chat_template=template)
    tokenizer.save_pretrained(folder)

    shared = {"num_attention_heads": 2, "num_key_value_heads": 1, "head_dim": 32, "intermediate_size": 128}
    text = {
        "vocab_size": 352 if full else 320,
        "hidden_size": 128,
        "num_hidden_layers": 2,
        "layer_types": ["sliding_attention", "full_attention"],
        "sliding_window": 16,
        "global_head_dim": 64,
        "use_bidirectional_attention": "vision",
        "max_position_embeddings": 256,
        "num_experts": 8,
        "top_k_experts": 2,
        "moe_intermediate_size": 128,
    }
    vision = {"hidden_size": 16, "num_hidden_layers": 1, "position_embedding_size": 16}
    config = DiffusionGemmaConfig(
        text_config=shared | text | sizes, vision_config=shared | vision, canvas_length=8
    )
    if full:
        config.update({f"{name}_id": vocabulary[piece] for name, piece in PICTURE_MARKERS.items()})
        config.vision_config.position_embedding_size = 64
        Gemma4ImageProcessorPil(max_soft_tokens=70).save_pretrained(folder)
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        model = DiffusionGemmaForBlockDiffusion(config)
        # As in the trained model, the encoder's layers have scalars of their own.
        for name, tensor in model.state_dict().items():
            if name.endswith(("layer_scalar", "scale", "layernorm.weight")):
                tensor.uniform_(0.6, 1.4)
    # Sharper logits, so that positions differ in entropy and the sampler has something to choose.
    model.model.decoder.norm.weight.data *= 6
    model.generation_config.update(eos_token_id=[1, vocabulary["<turn|>"]], pad_token_id=0)
    model.save_pretrained(folder)
    return folder


def write_published_gemma(folder):
    """In the layout of Google's repository: shards, and diffusers' index beside transformers' config."""
    model = DiffusionGemmaForBlockDiffusion.from_pretrained(write_tiny_gemma(folder, full=True))
    model.save_pretrained(folder, max_shard_size="2MB")
    (folder / "model.safetensors").unlink(missing_ok=True)
    pictures = json.loads((folder / "preprocessor_config.json").read_text())
    (folder / "preprocessor_config.json").unlink()
    (folder / "scheduler").mkdir()
    sampler = {"_cls_name": "EntropyBoundSamplerConfig", "entropy_bound": 0.1}
    files = {
        "generation_config.json": {"sampler_config": sampler, "eos_token_id": [1, 6], "pad_token_id": 0},
        "processor_config.json": {"processor_class": "Gemma4Processor", "image_processor": pictures},
        "scheduler/scheduler_config.json": {"_class_name": "BlockRefinementScheduler", "block_length": 32},
        "model_index.json": {
            "_class_name": "DiffusionGemmaPipeline",
            "model": ["transformers", "DiffusionGemmaForBlockDiffusion"],
            "processor": ["transformers", "Gemma4Processor"],
            "scheduler": ["diffusers", "BlockRefinementScheduler"],
        },
    }
    for name, content in files.items():
        (folder / name).write_text(json.dumps(content))
    (folder / "README.md").write_text("A model card")
    return folder


GEMMA_PARAMETERS = 25_823_778_864


def full_size_config(layers=30):
    """The published sizes. Every sixth layer sees the whole text."""
    text = {
        "vocab_size": 262_144, "hidden_size": 2816, "intermediate_size": 2112, "num_hidden_layers": layers,
        "num_attention_heads": 16, "num_key_value_heads": 8, "num_global_key_value_heads": 2, "head_dim": 256,
        "global_head_dim": 512, "num_experts": 128, "top_k_experts": 8, "moe_intermediate_size": 704,
        "sliding_window": 1024, "max_position_embeddings": 262_144, "use_bidirectional_attention": "vision",
        "layer_types": ((["sliding_attention"] * 5 + ["full_attention"]) * 5)[-layers:],
    }  # fmt: skip
    vision = {
        "model_type": "gemma4_vision", "hidden_size": 1152, "intermediate_size": 4304, "head_dim": 72,
        "num_hidden_layers": 27, "num_attention_heads": 16, "num_key_value_heads": 16, "standardize": True,
    }  # fmt: skip
    return {
        "model_type": "diffusion_gemma",
        "canvas_length": 256,
        "text_config": text,
        "vision_config": vision,
    }


def logits_of(engine, prompt=(2, *range(20, 50))):
    """Of one block, after a prompt that is longer than the local layers' window."""
    tokens, start = [*prompt, *range(60, 68)], len(prompt)
    block = range(start, len(tokens))
    with torch.inference_mode():
        [logits] = engine._denoiser.predict([Query(tokens, list(block), block, {}, 1, start)])
    return logits


def full_size_skeleton():
    with torch.device("meta"):
        return DiffusionGemmaForBlockDiffusion(DiffusionGemmaConfig(**full_size_config()))


def stored_shapes(skeleton):
    """The tensors of Google's checkpoint, which holds tied weights once."""
    tied = skeleton.all_tied_weights_keys
    return {name: tensor.shape for name, tensor in skeleton.state_dict().items() if name not in tied}
