"""Train an LSTM to predict the next character of a text, plot its loss, and let it write.

The default text is the Python language reference, which ships with Python. Its last twentieth is held out.
"""

import argparse
from pathlib import Path
from pydoc_data.topics import topics

from matplotlib.figure import Figure
from tqdm import trange

import xparray as xp
from xparray import nn, optim


class CharacterModel(nn.Module):
    def __init__(self, characters, hidden, rng):
        self.lstm = nn.LSTM(characters, hidden, rng=rng, dtype=xp.float32)
        self.head = nn.Linear(hidden, characters, rng=rng, dtype=xp.float32)

    def forward(self, tokens, state=None):
        """From tokens of shape (length, batch), the logits of each one's successor."""
        output, state = self.lstm(tokens, state)
        return self.head(output), state


def language_reference():
    """Its paragraphs, without the tables. Topics repeat some, which would leak into the held-out part."""
    paragraphs = dict.fromkeys(" ".join(each.split()) for each in "\n\n".join(topics.values()).split("\n\n"))
    return "\n".join(each for each in paragraphs if "+---" not in each)


def loss_on(model, windows):
    logits, _ = model(windows[:-1, :])
    return nn.cross_entropy(xp.reshape(logits, (-1, logits.shape[-1])), xp.reshape(windows[1:, :], (-1,)))


def random_windows(rng, tokens, length, batch):
    return tokens[xp.arange(length + 1)[:, None] + rng.integers(tokens.size - length, size=batch)]


@xp.jit
def step(model, opt, rng, tokens, length, batch):
    loss, grads = xp.value_and_grad(loss_on)(model, random_windows(rng, tokens, length, batch))
    opt.step(model, optim.clip_by_global_norm(grads, 1.0))
    return loss


def write(model, rng, alphabet, count, temperature=0.6):
    token, state, written = xp.zeros((1, 1), dtype=xp.int64), None, []
    for _ in range(count):
        logits, state = model(token, state)
        token = rng.choice(len(alphabet), (1, 1), p=nn.softmax(logits[0, 0, :] / temperature))
        written.append(alphabet[xp.to_numpy(token).item()])
    return "".join(written)


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--text", type=Path, help="a UTF-8 file to learn instead")
    parser.add_argument("--steps", type=int, default=1500)
    parser.add_argument("--hidden", type=int, default=128)
    parser.add_argument("--length", type=int, default=32, help="characters in each window")
    parser.add_argument("--batch", type=int, default=32)
    parser.add_argument("--sample", type=int, default=300, help="characters to write")
    parser.add_argument("--plot", type=Path, default=Path("output/char_lstm.png"))
    options = parser.parse_args(argv)

    try:
        text = options.text.read_text(encoding="utf-8") if options.text else language_reference()
    except (OSError, UnicodeDecodeError) as error:
        parser.error(f"cannot read {options.text}: {error}")
    if min(options.steps, options.hidden, options.length, options.batch) < 1:
        parser.error("--steps, --hidden, --length and --batch must be at least 1")
    if len(text) // 20 <= options.length:
        parser.error(f"the text needs at least {20 * (options.length + 1)} characters")
    alphabet = sorted(set(text))
    codes = {character: code for code, character in enumerate(alphabet)}
    tokens = xp.asarray([codes[character] for character in text])
    train, held_out = tokens[: -(len(text) // 20)], tokens[-(len(text) // 20) :]

    rng = xp.random.default_rng(0)
    model = CharacterModel(len(alphabet), options.hidden, rng)
    opt = optim.Adam(model, lr=2e-2, schedule=optim.Warmup(10, then=optim.CosineDecay(options.steps)))
    test_windows = random_windows(rng, held_out, options.length, 128)
    losses, test_losses = [], {}
    for done in (progress := trange(1, options.steps + 1, unit="step")):
        losses.append(xp.to_numpy(step(model, opt, rng, train, options.length, options.batch)).item())
        if done % 100 == 1 or done == options.steps:
            test_losses[done] = xp.to_numpy(loss_on(model, test_windows)).item()
            progress.set_postfix(loss=losses[-1], held_out=test_losses[done])

    figure = Figure(figsize=(5, 3), layout="constrained")
    axes = figure.add_subplot(xlabel="step", ylabel="nats per character", title="Character LSTM")
    axes.plot(range(1, options.steps + 1), losses, linewidth=0.5, label="training")
    axes.plot(test_losses.keys(), test_losses.values(), label="held out")
    axes.legend()
    options.plot.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(options.plot, dpi=90)
    print(write(model, rng, alphabet, options.sample))
    print(f"\nHeld-out loss {test_losses[options.steps]:.2f} nats per character. The plot is in {options.plot}.")
    return test_losses[options.steps]


if __name__ == "__main__":
    main()
