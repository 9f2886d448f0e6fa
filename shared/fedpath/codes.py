"""The closed lists of what a site can be doing or find wrong. A code may leave it; text may not."""

from enum import StrEnum


class Stage(StrEnum):
    RECEIVING = "receiving"
    STARTING = "starting"
    MINING = "mining"
    SAMPLING = "sampling"
    TRAINING = "training"
    SCORING = "scoring"
    SENDING = "sending"
    PAUSED = "outside its working hours"


class Judgement(StrEnum):
    """What a pathologist says of a region."""

    TUMOUR = "tumour"
    HISTIOCYTES = "histiocytes"
    VESSEL = "vessel"
    GERMINAL_CENTRE = "germinal centre"
    CAPSULE = "capsule"
    OTHER = "other"
    VETO = "veto"
    """Of a mined hard negative: it may not be normal."""

    @property
    def is_benign(self) -> bool:
        return self not in (Judgement.TUMOUR, Judgement.VETO)


class Code(StrEnum):
    MANIFEST_UNREADABLE = "manifest-unreadable"
    BAD_CELL = "bad-cell"
    DUPLICATE_FILE = "duplicate-file"
    SPLIT_LEAK = "split-leak"
    FILE_MISSING = "file-missing"
    IMAGE_UNREADABLE = "image-unreadable"
    IMAGE_DAMAGED = "image-damaged"
    IMAGE_UNSUPPORTED = "image-unsupported"
    BAD_RESOLUTION = "bad-resolution"
    PATCH_SIZE = "patch-size"
    NOT_A_MAMMOGRAM = "not-a-mammogram"
    NO_TISSUE = "no-tissue"
    POOR_TISSUE = "poor-tissue"
    OUTLINES_UNREADABLE = "outlines-unreadable"
    UNKNOWN_GROUP = "unknown-group"
    LABEL_CONFLICT = "label-conflict"
    OUTLINES_OFF_SLIDE = "outlines-off-slide"
    DETECTIONS_UNREADABLE = "detections-unreadable"
    OVER_LIMIT = "over-limit"
    ONE_CLASS = "one-class"
    LOW_DISK = "low-disk"
    BAD_DEVICE = "bad-device"
    CLOCK_WRONG = "clock-wrong"
    HUB_UNREACHABLE = "hub-unreachable"
    BAD_CERTIFICATE = "bad-certificate"
    NOT_ENROLLED = "not-enrolled"
    WRONG_VERSION = "wrong-version"

    NO_PATIENT_COLUMN = "no-patient-column"
    NO_OUTLINES = "no-outlines"
    SHAPE_SKIPPED = "shape-skipped"
    OUTLINES_OFF_TISSUE = "outlines-off-tissue"
    REPEATED_IMAGE = "repeated-image"
    ODD_VIEWS = "odd-views"
    ODD_LABELS = "odd-labels"
    FEW_PATIENTS = "few-patients"
    NO_GPU = "no-gpu"


WARNINGS = frozenset(
    {
        Code.NO_PATIENT_COLUMN,
        Code.NO_OUTLINES,
        Code.SHAPE_SKIPPED,
        Code.OUTLINES_OFF_TISSUE,
        Code.REPEATED_IMAGE,
        Code.ODD_VIEWS,
        Code.ODD_LABELS,
        Code.FEW_PATIENTS,
        Code.NO_GPU,
    }
)
"""These set no case aside and stop no run."""
