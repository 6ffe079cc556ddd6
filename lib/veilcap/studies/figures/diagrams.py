"""The figures that explain a method. They are our own drawings, made from the papers' descriptions."""

import textwrap
from itertools import pairwise, product

import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from veilcap.data.samples import sample
from veilcap.data.vocabulary import words
from veilcap.encryption import drpe
from veilcap.regions.boxes import Box
from veilcap.studies.figures.sketch import Sketch
from veilcap.studies.style import BLUE, GREEN, GREY, ORANGE, PINK, RED

CENTRE = 9


def _parts(pixels: np.ndarray, box: Box) -> tuple[np.ndarray, np.ndarray]:
    """The photo with the real part of its encrypted region, and with the imaginary part, as unclipped grey levels."""
    masks = drpe.phase_masks(bytes(32), (box.h, box.w))
    field = drpe.encrypt(pixels[box.slices].transpose(2, 0, 1), masks).transpose(1, 2, 0)
    real, imaginary = pixels.astype(float), pixels.astype(float)
    real[box.slices], imaginary[box.slices] = field.real, field.imag
    return real, imaginary


def _shown(levels: np.ndarray) -> np.ndarray:
    return levels.clip(0, 255).round().astype(np.uint8)


def encrypted_region(pixels: np.ndarray, box: Box, caption: str) -> Figure:
    """Paper 1's Figure 2: a photo, the two parts of its DRPE-encrypted region, and the values at the centre of each."""
    figure = Figure(figsize=(7, 5.2))
    centre = Box(box.x + (box.w - CENTRE) // 2, box.y + (box.h - CENTRE) // 2, CENTRE, CENTRE)
    views = zip(("(a) Original", "(b) Real part", "(c) Imaginary part"), (pixels, *_parts(pixels, box)), strict=True)
    for (above, below), (title, levels) in zip(figure.subplots(2, 3).T, views, strict=True):
        above.imshow(_shown(levels))
        for frame, colour in ((box, RED), (centre, GREEN)):
            above.add_patch(Rectangle((frame.x - 0.5, frame.y - 0.5), frame.w, frame.h, fill=False, ec=colour, lw=1.5))
        values = levels[centre.slices][..., 0].round().astype(int)
        below.imshow(values, cmap="RdBu_r", vmin=-700, vmax=700)
        for (row, column), value in np.ndenumerate(values):
            below.text(column, row, str(value), ha="center", va="center", size=6)
        above.set_title(title)
        below.set_title(f"Central {CENTRE}×{CENTRE}, red channel", size=8)
        above.set_axis_off()
        below.set_axis_off()
    note = "The pictures are clipped to 0..255; the model reads the values as they are."
    figure.supxlabel(f"(d) {caption}\n{note}", size=8, parse_math=False)
    return figure


def architecture() -> Figure:
    """Paper 1's Figure 1, with the sizes that the paper gives."""
    page, photo = Sketch(5.7), sample("astronaut")
    page.heading(0.05, 0.12, "(a) Dual-stream encoder and transformer")
    source = page.picture(0.45, 1.25, photo.pixels, "photo")
    cipher = page.block(1.45, 1.25, "DRPE on\nthe regions", RED, 0.8)
    joined = page.block(5.15, 1.25, "concatenate\n196×4096", w=0.85)
    parts = _parts(photo.pixels, photo.regions("face")[0])
    for y, levels, name in zip((0.7, 1.8), parts, ("real part", "imaginary part"), strict=True):
        stream = page.block(3.8, y, "ResNet-50\n14×14×2048", BLUE, 1)
        page.chain(cipher, page.picture(2.6, y, _shown(levels), name), stream, joined)
    encoder = page.block(6.4, 1.25, "Encoder ×2\nself-attention\nfeed-forward", GREEN, 1.05, 0.55)
    decoder = page.block(
        4.6, 2.8, "Decoder ×2\nmasked self-attention\ncross-attention\nfeed-forward", GREEN, 1.45, 0.68
    )
    page.chain(source, cipher)
    page.chain(joined, encoder)
    page.arrow(encoder.bottom, (6.4, 2.2), (4.6, 2.2), decoder.top)
    page.chain(
        page.block(0.85, 2.8, "words so far\n<start> a smiling", w=1.2),
        page.block(2.65, 2.8, "embedding + position\n52×300", PINK, 1.45),
        decoder,
        page.block(6.35, 2.8, "linear, softmax:\nthe next word", w=1.15),
    )

    page.heading(0.05, 3.45, "(b) Multi-head attention")
    heads = page.block(1.6, 4.55, "scaled dot-product attention, 8 heads", ORANGE, 2.6, 0.3)
    page.chain(heads, page.block(1.6, 4.12, "concatenate", h=0.24), page.block(1.6, 3.75, "linear", h=0.24))
    for x, name in zip((0.7, 1.6, 2.5), "QKV", strict=True):
        linear = page.block(x, 5.02, "linear", w=0.65, h=0.24)
        page.chain(page.block(x, 5.47, name, PINK, 0.3, 0.24), linear)
        page.arrow(linear.top, (x, heads.bottom[1]))

    page.heading(3.8, 3.45, "(c) Scaled dot-product attention (Eq. 2)")
    names = ("matrix product", "divide by √dₖ", "mask (decoder only)", "softmax")
    steps = [page.block(4.9, 5.08 - 0.335 * i, name, ORANGE, 1.35, 0.21) for i, name in enumerate(names)]
    weighted = page.block(5.3, 3.74, "weighted sum of the values", ORANGE, 2.15, 0.21)
    page.chain(*steps)
    page.arrow(steps[-1].top, (4.9, weighted.bottom[1]))
    for x, name, into in ((4.6, "Q", steps[0]), (5.2, "K", steps[0]), (6.1, "V", weighted)):
        page.arrow(page.block(x, 5.47, name, PINK, 0.3, 0.24).top, (x, into.bottom[1]))
    return page.figure


def fine_tuning() -> Figure:
    """Paper 1's Figure 3."""
    page = Sketch(2.4)
    for row, (title, frozen) in enumerate((("(a) Frozen", 5), ("(b) Blocks 2 to 4", 2), ("(c) All trained", 0))):
        y = 0.45 + 0.75 * row
        page.heading(0.05, y, title)
        blocks = [
            page.block(1.85 + 1.15 * i, y, f"{name}\n{'frozen' if i < frozen else 'trained'}", (RED, GREY)[i < frozen])
            for i, name in enumerate(("stem", "block 1", "block 2", "block 3", "block 4"))
        ]
        page.chain(*blocks)
    return page.figure


def threat() -> Figure:
    """Paper 2's Figure 1: what a platform learns from a shared photo, with and without a perturbation."""
    page, photo = Sketch(2.6), sample("camera")
    outcomes = (
        ("shared as it is", photo.captions[0], "the platform learns\nwhat is there", RED),
        ("cloaked first", sample("coffee").captions[0], "it learns what the\nowner chose", BLUE),
    )
    for y, (label, caption, outcome, colour) in zip((0.6, 1.75), outcomes, strict=True):
        page.chain(
            page.picture(0.6, y, photo.pixels, label),
            page.block(1.95, y, "the platform's\ncaptioner", GREEN, 1.05),
            page.block(3.9, y, textwrap.fill(f"“{caption}”", 32), w=2),
            page.block(6.1, y, outcome, colour, 1.4),
        )
    page.text(3.5, 2.48, "People see the same photo in both rows. The captions are illustrations.", style="italic")
    return page.figure


def attack_loop() -> Figure:
    """Paper 2's Figure 2."""
    page, pixels = Sketch(2.6), sample("camera").pixels
    stand_in = _shown(np.random.default_rng(0).normal(128, 50, (48, 48, 3)))
    offset = page.picture(1.75, 1.85, stand_in, "offset w (illustration)")
    mixed = page.block(1.75, 0.55, "add in tanh\nspace (Eq. 4)", w=0.95)
    loss = page.block(6.1, 1.85, "the goal's loss\n+ α ‖change‖²", RED, 1.5)
    page.chain(
        page.picture(0.5, 0.55, pixels, "photo"),
        mixed,
        page.picture(3, 0.55, pixels, "cloaked photo"),
        page.block(4.3, 0.55, "encoder\n(frozen)", BLUE),
        page.block(6.1, 0.55, "decoder (frozen):\nlog-probability of each\nword at each step", GREEN, 1.5, 0.55),
        loss,
    )
    page.chain(offset, mixed)
    page.arrow(loss.left, offset.right, colour=RED)
    page.text(3.75, 1.72, "gradient through the captioner; Adam updates w", color=RED)
    page.text(6.1, 2.3, "goals: say, add, embed,\nscramble, hide", style="italic")
    return page.figure


def pair_matching(target: str, output: str, source: str) -> Figure:
    """Paper 2's Figure 3 (Eq. 10 to 13): each pair of the target's words takes the output's pair that fits it best.

    The attack fits by log-probability. Without a model, the fit shown here is the number of equal words.
    """
    wanted, said = ([*pairwise(w), (w[0], w[-1])] for w in (words(target), words(output)))
    fit = np.array([[(a == c) + (b == d) for c, d in said] for a, b in wanted])
    figure = Figure(figsize=(7, 2.2 + 0.22 * len(wanted)))
    axes = figure.subplots()
    axes.imshow(fit, cmap="Blues", vmin=0, vmax=4, aspect="auto")
    for row, column in product(range(len(wanted)), range(len(said))):
        axes.text(column, row, str(fit[row, column] or "·"), ha="center", va="center", size=8)
    for row, column in enumerate(fit.argmax(axis=1)):
        if fit[row, column]:
            axes.add_patch(Rectangle((column - 0.5, row - 0.5), 1, 1, fill=False, ec=RED, lw=1.5, clip_on=False))
    rows, columns = ([" ".join(pair) for pair in each[:-1]] + [" … ".join(each[-1])] for each in (wanted, said))
    axes.set_yticks(range(len(rows)), rows)
    axes.set_xticks(range(len(columns)), columns, rotation=40, ha="right", rotation_mode="anchor")
    axes.set(
        ylabel="Pairs of the target",
        xlabel="Pairs of the output; a number counts the equal words, and the best match is framed",
    )
    figure.suptitle(f"Target: {target}\nOutput: {output}\n({source})", size=8, parse_math=False)
    return figure
