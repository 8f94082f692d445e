"""The stored summary of how two dates were aligned."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Alignment:
    """The pose of t1 relative to t0. The default is the identity.

    Attributes:
        yaw_deg: The rotation of t1's camera to the right of t0's.
        pitch_deg: Its rotation upward.
        roll_deg: Its rotation about the optical axis.
        confidence: From 0 to 1, that both dates show the same location.
        matched: False if they have too little in common; see `ChangeMap.warning`.
        homography: Images that do not wrap: the row-major matrix from t0 to t1, in image fractions.
        offset_m: Clouds: the translation that was added to t1.
        residual_m: Clouds: the remaining distance between shared surfaces.
        translation: The unit vector toward t1's position in t0's camera axes, if it is known.
        parallax_deg: The typical displacement of matches once the rotation is removed.
        inlier_count: The number of matches that are consistent with the relative pose.
    """

    yaw_deg: float = 0.0
    pitch_deg: float = 0.0
    roll_deg: float = 0.0
    confidence: float = 1.0
    matched: bool = True
    homography: tuple[float, ...] | None = None
    offset_m: tuple[float, ...] | None = None
    residual_m: float | None = None
    translation: tuple[float, ...] | None = None
    parallax_deg: float | None = None
    inlier_count: int | None = None
