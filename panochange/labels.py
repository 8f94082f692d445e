"""Semantic classes and change labels. The values are stored in files, so they never change."""

from enum import IntEnum, StrEnum

# The output order of the semantic classifier, which is part of the weights format.
CLASSES = ("sky", "ground", "building", "vegetation", "vehicle", "person", "furniture")
DEBRIS = "debris"  # predicted by a separate classifier
ALL_CLASSES = (*CLASSES, DEBRIS)
TRANSIENT_CLASSES = ("vehicle", "person")
# Of two classes at one pixel, the later one here is taken as the foreground object.
FOREGROUND_ORDER = (
    "sky",
    "ground",
    "vegetation",
    "building",
    DEBRIS,
    "furniture",
    "vehicle",
    "person",
)


class PointLabel(IntEnum):
    """The change label of a point: `change_label` in a labeled cloud."""

    UNCHANGED = 0
    ADDED = 1
    REMOVED = 2
    RECOLORED = 3
    NOT_COMPARED = 4


POINT_LABEL_NAMES = ("unchanged", "added", "removed", "recoloured", "not_compared")


class ObjectLabel(StrEnum):
    """The change label of an object: the five of SHREC 2023, and `unknown`."""

    NOCHANGE = "nochange"
    REMOVED = "removed"
    ADDED = "added"
    CHANGE = "change"
    COLOR_CHANGE = "color_change"
    UNKNOWN = "unknown"


# In SHREC 2023's order, which is also the logit order of the object networks.
SHREC_LABELS = tuple(label for label in ObjectLabel if label != ObjectLabel.UNKNOWN)


class RegionKind(StrEnum):
    """The kind of a changed region."""

    CHANGED = "changed"
    ADDED = "added"
    REMOVED = "removed"
    RECOLORED = "recoloured"


class DepthChange(IntEnum):
    """How the nearest surface in a pixel differs between two range panoramas."""

    UNCHANGED = 0
    REMOVED = 1
    ADDED = 2
    DEPTH_EDGE = 3  # differs only in how the two scans sampled a depth discontinuity
