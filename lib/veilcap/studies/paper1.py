"""The rows of paper 1's tables, and ours beside them."""

from veilcap.studies.rows import Row

# Each table's rows in the paper's order. A row that two tables share is run once.
TABLES = {
    "streams": ("real-only", "imaginary-only", "six-channel", "proposed"),  # Table 1
    "layers": ("proposed", "layers-2-4", "layers-4-4", "layers-6-6"),  # Table 2
    "embeddings": ("glove-frozen", "glove-tuned", "glove-none"),  # Table 3
    "fine-tuning": ("tune-none", "tune-blocks-2-4", "tune-all"),  # Table 4
    "statistics": ("tune-none", "tune-blocks-2-4", "tune-kept-statistics"),
    "methods": ("original", "blocked", "full-aes", "full-drpe", "partial-aes", "baseline", "proposed"),  # Table 5
    "people": ("people-blocked", "people-partial-aes", "people-real-only", "people-proposed"),
    "shipped": ("dual-stream", "default-likelihood", "default"),
}
SEEDED = ("original", "blocked", "partial-aes", "proposed")  # also run as <row>-seed1 and <row>-seed2
ABLATED = tuple(
    row for table in ("streams", "layers", "embeddings", "fine-tuning", "statistics") for row in TABLES[table]
)
COMPARED = (
    *TABLES["methods"], *(f"{row}-seed{repeat}" for row in SEEDED for repeat in (1, 2)), *TABLES["people"],
    "default-likelihood", "default",
)  # fmt: skip

PROPOSED = {
    "demo": Row(corpus="scenes", min_count=1).but(
        backbone="tiny", weights="random", trained="all", size=32, grid=4, width=48, encoder_width=48,
        attention_width=48, feedforward=96, heads=4, encoder_layers=0, decoder_layers=1, dropout=0.0, max_length=20,
        tied=False, epochs=5, batch=8, rate=4e-3, backbone_rate=4e-3, warmup=40, clip=1.0, smoothing=0.0,
    ),
    "cpu": Row().but(cell_dropout=0.5, average=0.995),
    "paper": Row().but(
        weights="torchvision", trained="all", size=256, grid=14, width=300, encoder_width=0, attention_width=512,
        feedforward=4096, pre_norm=False, tied=False, max_length=51,
        epochs=50, batch=32, micro_batch=16, rate=1e-4, backbone_rate=1e-4, schedule="constant", warmup=0,
        weight_decay=0.0, smoothing=0.0,
    ),
}  # fmt: skip
# Ours, not the paper's: SigLIP, trained on photos as `protect` leaves them, as larger ones look once shrunk, and clear.
DEFAULT_LIKELIHOOD = Row(regions="protect", cipher="aes-gcm", views=("aes-shrunk", "clear"), views_each=1).but(
    backbone="siglip-base", streams="real", grid=14, encoder_layers=0, decoder_layers=3, feedforward=1024,
    cell_dropout=0.7, max_length=20, length_penalty=1.0, epochs=8, average=0.998,
)  # fmt: skip
DEFAULT = DEFAULT_LIKELIHOOD.but(
    start_from=DEFAULT_LIKELIHOOD, objective="self-critical", epochs=4, rate=1.2e-4, warmup=20, weight_decay=0.0,
    temperature=0.6, average=0.99, length_penalty=0.5,
)  # fmt: skip
DEMO_ROWS = ("real-only", "imaginary-only", "six-channel", "proposed", "original", "blocked", "full-drpe")


def rows(profile: str) -> dict[str, Row]:
    proposed = PROPOSED[profile]
    single, wide = proposed.but(streams="real"), proposed.but(width=300, tied=False)  # GloVe's vectors are 300 wide
    table = {
        "proposed": proposed,
        "original": single.but(cipher="clear"),
        "blocked": single.but(cipher="black"),
        "partial-aes": single.but(cipher="aes-cbc"),
        "full-aes": single.but(cipher="aes-cbc", regions="whole"),
        "full-drpe": proposed.but(streams="six-channel", regions="whole"),
        "baseline": proposed.but(captioner="sat", width=512, attention_width=512, cell_dropout=0.0),
        "real-only": single,
        "imaginary-only": proposed.but(streams="imaginary"),
        "six-channel": proposed.but(streams="six-channel"),
        **{f"layers-{e}-{d}": proposed.but(encoder_layers=e, decoder_layers=d) for e, d in ((2, 4), (4, 4), (6, 6))},
        **{f"glove-{mode}": wide.but(glove=mode) for mode in ("frozen", "tuned", "none")},
    }
    if profile == "demo":
        return {name: table[name] for name in DEMO_ROWS}
    tuning = proposed
    if profile == "cpu":
        table |= {"dual-stream": proposed.but(epochs=8), "default-likelihood": DEFAULT_LIKELIHOOD, "default": DEFAULT}
        tuning = proposed.but(
            start_from=table["dual-stream"], epochs=1, rate=1e-4, backbone_rate=2e-5, average=0.0, cpu_bfloat16=True
        )
    table |= {f"tune-{part}": tuning.but(trained=part) for part in ("none", "blocks-2-4", "all")}
    table["tune-kept-statistics"] = table["tune-blocks-2-4"].but(keep_statistics=True)
    table |= {name: table[name.removeprefix("people-")].but(regions="people") for name in TABLES["people"]}
    return table | {f"{name}-seed{repeat}": table[name] for name in SEEDED for repeat in (1, 2)}
