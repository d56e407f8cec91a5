"""Search sentences by meaning with a pretrained encoder, then fine-tune it on a few questions and search again.

The model is sentence-transformers/all-MiniLM-L6-v2 (Apache 2.0). The first run fetches its 91 MB from the Hugging Face
Hub, and later runs find them in the cache of huggingface_hub.
"""

import argparse
import json
from pathlib import Path

from huggingface_hub import hf_hub_download
from tokenizers import Padding, Tokenizer, Truncation
from tqdm import trange

import xparray as xp
from xparray import nn, optim

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
MAX_TOKENS = 256
# A question, and the sentence that answers it. The last two use slang, which the model has to learn.
PAIRS = [
    ("How do I make bread?", "Knead the dough, let it rise and bake it for an hour."),
    ("When does the train leave?", "The express to the coast departs at noon."),
    ("Will I need an umbrella?", "Heavy rain is expected all afternoon."),
    ("Who won the match?", "The home team scored twice and took the cup."),
    ("Is the toaster on fire again?", "The build server has been overloaded since Monday."),
    ("Who feeds the goldfish?", "A nightly job refills the cache."),
]
# The parts of an encoder layer, and their names in the published file.
LAYER_NAMES = {
    "self_attn.out_proj": "attention.output.dense",
    "norm1": "attention.output.LayerNorm",
    "linear1": "intermediate.dense",
    "linear2": "output.dense",
    "norm2": "output.LayerNorm",
}


class SentenceEncoder(nn.Module):
    """BERT, then the mean over each sentence's tokens, scaled to length 1."""

    def __init__(self, config, rng):
        width, eps = config["hidden_size"], config["layer_norm_eps"]
        sizes = width, config["num_attention_heads"], config["intermediate_size"]
        options = {"rng": rng, "dtype": xp.float32}
        self.word_embeddings = nn.Embedding(config["vocab_size"], width, **options)
        self.position_embeddings = nn.Embedding(config["max_position_embeddings"], width, **options)
        self.token_type_embeddings = nn.Embedding(config["type_vocab_size"], width, **options)
        self.LayerNorm = nn.LayerNorm(width, eps, **options)
        self.layers = [
            nn.TransformerEncoderLayer(*sizes, 0.0, "gelu", eps, batch_first=True, **options)
            for _ in range(config["num_hidden_layers"])
        ]

    def forward(self, tokens, is_padding):
        positions = self.position_embeddings.weight[: tokens.shape[1], :]
        x = self.LayerNorm(self.word_embeddings(tokens) + positions + self.token_type_embeddings.weight[0, :])
        for layer in self.layers:
            x = layer(x, src_key_padding_mask=is_padding)
        return nn.normalize(xp.sum(xp.where(is_padding[:, :, None], 0.0, x), axis=1))


def renamed(published, depth):
    """BERT's weights under the names of `SentenceEncoder`, with each layer's three projections stacked."""
    weights = {
        name.removeprefix("embeddings."): array
        for name, array in published.items()
        if name.startswith("embeddings.") and name.endswith(("weight", "bias"))
    }
    for at in range(depth):
        source, target = f"encoder.layer.{at}", f"layers.{at}"
        for kind in ("weight", "bias"):
            parts = [published[f"{source}.attention.self.{part}.{kind}"] for part in ("query", "key", "value")]
            weights[f"{target}.self_attn.in_proj_{kind}"] = xp.concat(parts)
            for ours, theirs in LAYER_NAMES.items():
                weights[f"{target}.{ours}.{kind}"] = published[f"{source}.{theirs}.{kind}"]
    return weights


def pretrained():
    config = json.loads(Path(hf_hub_download(MODEL, "config.json")).read_bytes())
    model = SentenceEncoder(config, xp.random.default_rng(0))
    published = xp.checkpoint.read(hf_hub_download(MODEL, "model.safetensors"))
    model.load_state_dict(renamed(published, len(model.layers)))
    tokenizer = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json"))
    tokenizer.truncation = Truncation(MAX_TOKENS)
    tokenizer.padding = Padding(pad_to_multiple_of=16)  # jit compiles once for each length
    return model, tokenizer.compile()


def tokenized(tokenizer, sentences):
    encodings = tokenizer.encode_batch(sentences)
    return xp.asarray([each.ids for each in encodings]), xp.asarray([each.attention_mask for each in encodings]) == 0


@xp.jit
def embed(model, batch):
    return model(*batch)


def search(model, tokenizer, questions, sentences):
    """Print the closest sentence to each question, and give its position."""
    vectors = embed(model, tokenized(tokenizer, [*questions, *sentences]))
    cosines = xp.to_numpy(vectors[: len(questions), :] @ vectors[len(questions) :, :].T)
    for question, row in zip(questions, cosines):
        print(f"  {question:32} {row.max():.2f}  {sentences[row.argmax()]}")
    return cosines.argmax(axis=1).tolist()


def contrastive_loss(model, batch):
    """Each question, in the first half of the batch, should pick its own answer from the second half."""
    vectors = model(*batch)
    half = vectors.shape[0] // 2
    return nn.cross_entropy(20 * vectors[:half, :] @ vectors[half:, :].T, xp.arange(half))


@xp.jit
def step(model, opt, batch):
    loss, grads = xp.value_and_grad(contrastive_loss)(model, batch)
    opt.step(model, grads)
    return loss


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("questions", nargs="*", help="search for these instead of the built-in questions")
    parser.add_argument("--steps", type=int, default=10)
    options = parser.parse_args(argv)
    if options.steps < 1:
        parser.error("--steps must be at least 1")

    model, tokenizer = pretrained()
    questions, answers = zip(*PAIRS)
    print("Pretrained:")
    before = search(model, tokenizer, options.questions or questions, answers)

    opt = optim.AdamW(model.freeze("word_embeddings"), lr=2e-5)
    batch, losses = tokenized(tokenizer, [*questions, *answers]), []
    for _ in (progress := trange(options.steps, unit="step")):
        losses.append(xp.to_numpy(step(model, opt, batch)).item())
        progress.set_postfix(loss=losses[-1])
    print("Fine-tuned on the built-in questions:")
    return before, search(model, tokenizer, options.questions or questions, answers), losses


if __name__ == "__main__":
    main()
