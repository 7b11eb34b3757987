"""Published scores of other systems."""

# Neelakantan et al. (2019): BLEU, Action F1 and Entity F1, by cell name.
PAPER_SCORES: dict[str, tuple[float | None, ...]] = {
    "transformer": (14.1, 90.0, 40.0),
    "oracle": (25.71, None, None),
    "weak": (17.9, 90.8, 90.9),
    "kb100": (16.7, 87.6, 74.0),
    "kb2000": (15.5, 87.9, 65.0),
    "kb5000": (14.3, 86.2, 59.2),
    "kb8000": (13.9, 85.7, 55.5),
    "kb12000": (14.3, 85.5, 50.3),
    "kb13000": (13.7, 88.1, 48.0),
    "kb5000_tested_whole": (13.5, 90.2, 42.9),
    "kb100_distant": (17.0, 87.2, 74.1),
    "kb2000_distant": (15.4, 86.3, 65.5),
    "kb5000_distant": (14.4, 85.7, 59.0),
    "kb8000_distant": (14.0, 88.6, 54.9),
    "kb12000_distant": (13.7, 87.7, 50.2),
    "kb13000_distant": (13.8, 86.7, 49.2),
}
PAPER_BELIEF_F1 = 72.9
PAPER_TRIPLE_COUNT = 28_483

# Entity F1 (BLEU) on SMD, CamRest676 and single-domain MultiWOZ.
BENCHMARK_SCORES = {
    "DF-Net, from scratch": ("62.7 (14.4)", "", "35.1 (9.4)"),
    "CDNet, from scratch": ("62.9", "68.6", "38.7"),
    "GraphMemDialog": ("64.5 (18.8)", "", "40.2 (14.9)"),
    "MAKER, from T5-large": ("71.3 (25.9)", "74.4 (25.5)", "54.7 (18.8)"),
    "MAKER, from T5-large, whole KB": ("", "72.4 (25.3)", "52.1 (18.2)"),
}
