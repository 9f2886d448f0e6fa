"""A manifest's columns, and the words that its cells may hold."""

from typing import Literal

from fedpath_client.cohort.case import Label, Split

COLUMNS = ("path", "label", "patient", "annotation", "split", "mpp", "complete")
LABELS: dict[str, Label] = {
    **dict.fromkeys(("0", "negative", "normal", "benign", "non-tissue"), "negative"),
    **dict.fromkeys(("1", "positive", "tumor", "tumour", "malignant", "tissue"), "positive"),
    **dict.fromkeys(("micro", "macro"), "positive"),
    "itc": "itc",
}
SIZES: dict[str, Literal["micro", "macro"]] = {"micro": "micro", "macro": "macro"}
SPLITS: dict[str, Split] = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}
FLAGS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}
FINDINGS = {"mass": 0, "calcification": 1, "calcifications": 1, "other": None}
