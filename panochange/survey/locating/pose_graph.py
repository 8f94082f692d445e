"""Fuses relative poses with GPS and compass priors, by robust least squares on a pose graph.

A relative pose fixes a rotation and the direction of a baseline. The baselines' lengths are tied
to each other by the depths of keypoints that they share, and to meters by GPS, or else by the
camera's height. A frame without a relative pose keeps its given pose, with a larger uncertainty.
"""

import itertools
import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph
from scipy.sparse.linalg import spsolve
from scipy.spatial.transform import Rotation

from ...geometry.pose import Pose
from .relative_poses import RelativePose

DEFAULT_CAMERA_HEIGHT_M = 2.2
COMPONENT_SPACING_M = 1000.0  # between groups of frames whose relative position is unknown
_DEFAULT_BASELINE_M = 3.0
_MIN_SHARED_KEYPOINT_COUNT = 6
# Graduated non-convexity: the scale of the Cauchy loss in each iteration, in standard deviations.
_LOSS_SCALES = (100, 100, 50, 30, 20, 12, 8, 5, 3, 3, 2, 2, 2, 2)
_GPS_CALIBRATION_LOSS_SCALE = 20
_MIN_GPS_CALIBRATION_FRAME_COUNT = 10
_MAX_LOG_STEP = 0.5
_MAX_INLIER_RESIDUAL = 5.0  # standard deviations


class _Sigma:
    """Standard deviations of the measurements, for consumer GPS and 1024-pixel panoramas."""

    GPS_M = 1.5
    MIN_GPS_M = 0.1
    GPS_BIAS_M = 2.0  # shared by all frames of a drive
    COMPASS_RAD = math.radians(3)
    COMPASS_BIAS_RAD = math.radians(5)
    TILT_RAD = math.radians(2)
    ALTITUDE_STEP_M = 0.6  # between neighboring frames
    GAUGE_M = 50.0  # only removes the freedom of an unconstrained coordinate
    # Of a relative pose with 100 inliers:
    ROTATION_RAD = math.radians(0.15)
    DIRECTION_RAD = math.radians(0.6)
    LOG_DEPTH_RATIO = 0.02
    LOG_GROUND_HEIGHT = 0.15
    LOG_CAMERA_HEIGHT = 0.25
    LOG_BASELINE = 3.0
    # Of a refined pose, relative to its neighbors:
    REFINED_POSITION_M = 0.1
    REFINED_ANGLE_RAD = math.radians(0.4)


@dataclass(frozen=True, eq=False)
class PosePrior:
    """What the metadata says about a frame. Unknown values in `pose` are zero.

    Attributes:
        pose: In local east, north and up axes.
        date: 0 for the earlier drive, 1 for the later.
        has_position: Whether the horizontal position is known.
        has_heading: Whether the heading is known.
        camera_height_m: The height above the ground, if it is known.
    """

    pose: Pose
    date: int
    has_position: bool
    has_heading: bool
    camera_height_m: float | None = None


@dataclass(frozen=True, eq=False)
class PoseEstimate:
    """A frame's pose and its uncertainty.

    Attributes:
        pose: In local east, north and up axes.
        camera_height_m: The height above the ground.
        position_sigma_m: The standard deviation of the position, relative to nearby frames.
        angle_sigma_rad: The same of the orientation.
        georeference_sigma_m: The error that nearby frames share, apart from the GPS bias, or None
            if no position is known.
        is_oriented: Whether the heading relative to north is known.
        is_refined: Whether image matches relate it to another frame.
    """

    pose: Pose
    camera_height_m: float
    position_sigma_m: float
    angle_sigma_rad: float
    georeference_sigma_m: float | None
    is_oriented: bool
    is_refined: bool


type Edges = Mapping[tuple[int, int], RelativePose | None]


def refine_poses(priors: Sequence[PosePrior], edges: Edges) -> list[PoseEstimate]:
    """Return a pose estimate for each frame.

    Args:
        priors: The given poses.
        edges: For neighboring frames, by their indices, the relative pose or None if it failed.
    """
    graph = _PoseGraph(priors, edges)
    for loss_scale in _LOSS_SCALES:
        edge_residuals = graph.run_iteration(loss_scale)
        if loss_scale == _GPS_CALIBRATION_LOSS_SCALE:
            graph.calibrate_gps_sigma()
    inlier_ends = graph.ends[edge_residuals < _MAX_INLIER_RESIDUAL]
    labels = _label_components(inlier_ends, len(priors))
    estimates = []
    for index, prior in enumerate(priors):
        is_member = labels == labels[index]
        positions = graph.gps_xy[is_member & graph.has_position]
        is_refined = is_member.sum() > 1
        has_track = len(positions) > 1 and np.ptp(positions, axis=0).max() > 2 * _Sigma.GPS_M
        estimates.append(
            PoseEstimate(
                Pose(graph.positions[index], graph.rotations[index]),
                prior.camera_height_m or math.exp(graph.log_heights[prior.date]),
                _Sigma.REFINED_POSITION_M if is_refined else _Sigma.GPS_M,
                _Sigma.REFINED_ANGLE_RAD if is_refined else _Sigma.COMPASS_RAD,
                # A rotation error adds to the mean's error at both ends of a track.
                2 * _Sigma.GPS_M / math.sqrt(len(positions) + 3) if len(positions) else None,
                bool(has_track or graph.has_heading[is_member].any()),
                bool(is_refined),
            )
        )
    return estimates


class _LinearSystem:
    """The normal equations of one Gauss-Newton step with a Cauchy loss."""

    def __init__(self, variable_count: int, loss_scale: float) -> None:
        self._variable_count, self._loss_scale = variable_count, loss_scale
        self._entries: list[np.ndarray] = []
        self._residuals: list[np.ndarray] = []
        self._row_count = 0

    def add_residuals(
        self,
        residuals: np.ndarray,
        sigma: float | np.ndarray,
        *terms: tuple[np.ndarray, float | np.ndarray],
    ) -> np.ndarray:
        """Add (N, K) residuals, and return their (N,) norms in standard deviations.

        Args:
            residuals: One row per measurement.
            sigma: The standard deviation, scalar or (N,).
            terms: (N, J) variable indices, each with its (N, K, J) Jacobian, or with a scalar
                that multiplies the identity.
        """
        norms = np.linalg.norm(residuals, axis=1) / sigma
        weights = 1 / (sigma * np.sqrt(1 + (norms / self._loss_scale) ** 2))
        rows = self._row_count + np.arange(residuals.size).reshape(residuals.shape)
        for columns, derivative in terms:
            jacobian = derivative if np.ndim(derivative) else derivative * np.eye(rows.shape[1])
            values = jacobian * weights[:, None, None]
            entries = np.broadcast_arrays(values, rows[:, :, None], columns[:, None, :])
            self._entries.append(np.reshape(entries, (3, -1)))
        self._residuals.append((residuals * weights[:, None]).ravel())
        self._row_count += residuals.size
        return norms

    def solve(self) -> np.ndarray:
        """Return the step of all variables."""
        values, rows, columns = np.hstack(self._entries)
        shape = (self._row_count, self._variable_count)
        jacobian = sparse.csc_array((values, (rows.astype(int), columns.astype(int))), shape)
        hessian = jacobian.T @ jacobian + 1e-4 * sparse.eye_array(self._variable_count)
        return -spsolve(hessian.tocsc(), jacobian.T @ np.concatenate(self._residuals))


class _PoseGraph:
    """The variables and the measurements. Rotations are perturbed in world axes."""

    def __init__(self, priors: Sequence[PosePrior], edges: Edges) -> None:
        measured = {ends: edge for ends, edge in edges.items() if edge}
        self.edges = list(measured.values())
        self.ends = np.reshape(list(measured), (-1, 2)).astype(int)
        self.neighbor_ends = np.reshape(list(edges), (-1, 2)).astype(int)
        self.edge_rotations = np.reshape([edge.rotation for edge in self.edges], (-1, 3, 3))
        self.edge_directions = np.reshape([edge.direction for edge in self.edges], (-1, 3))
        self.inlier_counts = np.array([edge.inlier_count for edge in self.edges], float)
        self.ground_heights = np.array([edge.camera_height for edge in self.edges], float)
        self.ratio_edges, self.log_ratios, self.ratio_sigmas = self._measure_baseline_ratios()
        self.dates = np.array([prior.date for prior in priors])
        self.has_position = np.array([prior.has_position for prior in priors])
        self.has_heading = np.array([prior.has_heading for prior in priors])
        self.gps_xy = np.array([prior.pose.position[:2] for prior in priors])
        self.prior_rotations = np.array([prior.pose.rotation for prior in priors])

        self.rotations, self.positions = self._initialize_poses()
        self.initial_positions = self.positions.copy()
        baselines = self.positions[self.ends[:, 1]] - self.positions[self.ends[:, 0]]
        self.log_lengths = np.log(np.maximum(1.0, np.linalg.norm(baselines, axis=1)))
        self.log_lengths[~self.edge_directions.any(axis=1)] = math.log(_DEFAULT_BASELINE_M)
        self.log_heights = np.full(2, math.log(DEFAULT_CAMERA_HEIGHT_M))
        self.gps_biases, self.gps_sigma_m = np.zeros((2, 2)), _Sigma.GPS_M
        self.compass_biases = np.zeros(2)
        for date in range(2):
            offsets = self._compute_heading_offsets()[self.has_heading & (self.dates == date)]
            self.compass_biases[date] = np.angle(np.exp(1j * offsets).sum())

    def run_iteration(self, loss_scale: float) -> np.ndarray:
        """Take one Gauss-Newton step. Return each edge's residual, in standard deviations."""
        increments = np.zeros_like(self.positions)
        variables = (
            *(increments, self.positions, self.log_lengths),
            *(self.log_heights, self.gps_biases, self.compass_biases),
        )
        offsets = np.cumsum([0, *(variable.size for variable in variables)])
        columns = [
            offset + np.arange(variable.size).reshape(len(variable), *variable.shape[1:] or (1,))
            for offset, variable in zip(offsets, variables, strict=False)
        ]
        system = _LinearSystem(offsets[-1], loss_scale)
        edge_residuals = self._add_edges(system, *columns[:4])
        self._add_priors(system, *columns)
        step = system.solve()
        step[columns[2]] = step[columns[2]].clip(-_MAX_LOG_STEP, _MAX_LOG_STEP)
        for variable, indices in zip(variables, columns, strict=True):
            variable += step[indices].reshape(variable.shape)
        self.rotations = Rotation.from_rotvec(increments).as_matrix() @ self.rotations
        return edge_residuals

    def calibrate_gps_sigma(self) -> None:
        """Trust positions more if they agree with the images, as survey-grade positions do."""
        frames = np.intersect1d(self.ends, np.flatnonzero(self.has_position))
        if len(frames) >= _MIN_GPS_CALIBRATION_FRAME_COUNT:
            median_m = np.median(np.linalg.norm(self._compute_gps_errors()[frames], axis=1))
            self.gps_sigma_m = float(np.clip(median_m, _Sigma.MIN_GPS_M, _Sigma.GPS_M))

    def _compute_gps_errors(self) -> np.ndarray:
        return self.positions[:, :2] + self.gps_biases[self.dates] - self.gps_xy

    def _add_edges(
        self,
        system: _LinearSystem,
        rotation: np.ndarray,
        position: np.ndarray,
        length: np.ndarray,
        height: np.ndarray,
    ) -> np.ndarray:
        """Add the image measurements. The array arguments are the variables' indices."""
        if not self.edges:
            return np.zeros(0)
        first, second = self.ends.T
        noise = (100 / self.inlier_counts.clip(max=150)) ** 0.75
        errors = self.rotations[first] @ self.edge_rotations @ self.rotations[second].mT
        rotation_norms = system.add_residuals(
            Rotation.from_matrix(errors).as_rotvec(),
            _Sigma.ROTATION_RAD * noise,
            (rotation[first], 1),
            (rotation[second], -1),
        )
        directions = np.matvec(self.rotations[first], self.edge_directions)
        inverse_lengths = np.exp(-self.log_lengths)[:, None, None]
        baselines = (self.positions[second] - self.positions[first]) * inverse_lengths[:, 0]
        direction_norms = system.add_residuals(
            baselines - directions,
            _Sigma.DIRECTION_RAD * noise,
            (position[second], inverse_lengths * np.eye(3)),
            (position[first], -inverse_lengths * np.eye(3)),
            (length, -(baselines * directions.any(axis=1, keepdims=True))[:, :, None]),
            (rotation[first], _build_cross_matrices(directions)),
        )
        one, other = self.ratio_edges.T
        system.add_residuals(
            (self.log_lengths[one] - self.log_lengths[other] - self.log_ratios)[:, None],
            self.ratio_sigmas,
            (length[one], 1),
            (length[other], -1),
        )
        has_ground, dates = self.ground_heights > 0, self.dates[first]
        height_errors = self.log_lengths + np.log(self.ground_heights) - self.log_heights[dates]
        system.add_residuals(
            height_errors[has_ground, None],
            _Sigma.LOG_GROUND_HEIGHT,
            (length[has_ground], 1),
            (height[dates[has_ground]], -1),
        )
        return np.maximum(rotation_norms, direction_norms)

    def _add_priors(
        self,
        system: _LinearSystem,
        rotation: np.ndarray,
        position: np.ndarray,
        length: np.ndarray,
        height: np.ndarray,
        gps_bias: np.ndarray,
        compass_bias: np.ndarray,
    ) -> None:
        """Add the metadata and the defaults. The array arguments are the variables' indices."""
        add, known = system.add_residuals, self.has_position
        add(
            self._compute_gps_errors()[known],
            self.gps_sigma_m,
            (position[known, :2], 1),
            (gps_bias[self.dates[known]], 1),
        )
        known = self.has_heading
        heading_offsets = self._compute_heading_offsets() - self.compass_biases[self.dates]
        add(
            np.angle(np.exp(1j * heading_offsets))[known, None],
            _Sigma.COMPASS_RAD,
            (rotation[known, 2:], 1),
            (compass_bias[self.dates[known]], -1),
        )
        up = np.matvec(self.rotations, self.prior_rotations[:, 2])
        add(up[:, :2], _Sigma.TILT_RAD, (rotation, -_build_cross_matrices(up)[:, :2]))
        first, second = self.neighbor_ends.T
        # Both drives are on one ground, so a camera height that one measures gives the other's.
        heights_m = np.exp(self.log_heights)[self.dates, None]
        ground_z = self.positions[:, 2:] - heights_m
        add(
            ground_z[second] - ground_z[first],
            _Sigma.ALTITUDE_STEP_M,
            (position[second, 2:], 1),
            (position[first, 2:], -1),
            (height[self.dates[second]], -heights_m[second, None]),
            (height[self.dates[first]], heights_m[first, None]),
        )
        gauge_sigmas = _Sigma.GAUGE_M * math.sqrt(len(self.positions))
        add(self.positions - self.initial_positions, gauge_sigmas, (position, 1))
        add(self.gps_biases, _Sigma.GPS_BIAS_M, (gps_bias, 1))
        add(self.compass_biases[:, None], _Sigma.COMPASS_BIAS_RAD, (compass_bias, 1))
        for values, default, sigma, indices in (
            (self.log_lengths, _DEFAULT_BASELINE_M, _Sigma.LOG_BASELINE, length),
            (self.log_heights, DEFAULT_CAMERA_HEIGHT_M, _Sigma.LOG_CAMERA_HEIGHT, height),
        ):
            add(values[:, None] - math.log(default), sigma, (indices, 1))

    def _compute_heading_offsets(self) -> np.ndarray:
        """Return each frame's counterclockwise rotation from its given heading, in radians."""
        offsets = self.rotations @ self.prior_rotations.mT
        return np.arctan2(offsets[:, 1, 0], offsets[:, 0, 0])

    def _measure_baseline_ratios(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return (N, 2) edges that share a frame, the log of their length ratio, and its sigma."""
        observations = defaultdict(list)
        for index, (ends, edge) in enumerate(zip(self.ends, self.edges, strict=True)):
            for frame, keypoints, depths in zip(
                ends, edge.keypoint_indices, edge.depths, strict=True
            ):
                observations[frame].append((index, keypoints, np.log(depths)))
        rows = []
        for frame_observations in observations.values():
            for one, other in itertools.combinations(frame_observations, 2):
                _, in_one, in_other = np.intersect1d(one[1], other[1], return_indices=True)
                if len(in_one) >= _MIN_SHARED_KEYPOINT_COUNT:
                    log_ratio = np.median(other[2][in_other] - one[2][in_one])
                    sigma = _Sigma.LOG_DEPTH_RATIO * math.sqrt(1 + 30 / len(in_one))
                    rows.append((one[0], other[0], log_ratio, sigma))
        table = np.reshape(rows, (-1, 4))
        return table[:, :2].astype(int), table[:, 2], table[:, 3]

    def _initialize_poses(self) -> tuple[np.ndarray, np.ndarray]:
        """Chain the strongest edges, and rotate each connected component onto its priors."""
        count = len(self.dates)
        rotations, positions = self.prior_rotations.copy(), np.zeros((count, 3))
        costs = sparse.coo_array((1 / self.inlier_counts, tuple(self.ends.T)), (count, count))
        tree = csgraph.minimum_spanning_tree(costs)
        steps = {}
        for (first, second), edge in zip(self.ends.tolist(), self.edges, strict=True):
            steps[first, second] = edge.rotation, edge.direction
            steps[second, first] = edge.rotation.T, -edge.direction @ edge.rotation
        labels = _label_components(self.ends, count)
        for label, root in enumerate(np.unique(labels, return_index=True)[1]):
            members, parents = csgraph.breadth_first_order(tree, root, directed=False)
            for child in members[1:]:
                parent, (rotation, direction) = parents[child], steps[parents[child], child]
                rotations[child] = rotations[parent] @ rotation
                step_m = _DEFAULT_BASELINE_M * rotations[parent] @ direction
                positions[child] = positions[parent] + step_m
            if len(members) > 1:
                correction = self._align_to_priors(rotations, labels == label)
                rotations[members] = correction @ rotations[members]
                positions[members] = positions[members] @ correction.T * (1, 1, 0)
            located = members[self.has_position[members]]
            if len(located):
                positions[members, :2] += np.mean(self.gps_xy[located] - positions[located, :2], 0)
                positions[located, :2] = self.gps_xy[located]
            else:
                positions[members, 0] += COMPONENT_SPACING_M * (label + 1)
        return rotations, positions

    def _align_to_priors(self, rotations: np.ndarray, is_member: np.ndarray) -> np.ndarray:
        """Return the rotation that fits a component to gravity, the compass and the GPS track."""
        priors, estimates = self.prior_rotations[is_member], rotations[is_member]
        has_heading = self.has_heading[is_member]
        first, second = self.ends.T
        is_used = is_member[first] & self.has_position[first] & self.has_position[second]
        gps_steps = np.pad(self.gps_xy[second] - self.gps_xy[first], ((0, 0), (0, 1)))[is_used]
        # The compass bias is shared, so all headings together count as one measurement.
        heading_weights = (has_heading + 1e-4) / (len(priors) * (2 * _Sigma.COMPASS_BIAS_RAD) ** 2)
        targets = (
            np.tile((0, 0, _Sigma.TILT_RAD**-2), (len(priors), 1)),
            priors[:, :, 1] * heading_weights[:, None],
            gps_steps * np.linalg.norm(gps_steps, axis=1, keepdims=True) / (2 * _Sigma.GPS_M**2),
        )
        sources = (
            np.matvec(estimates, priors[:, 2]),
            estimates[:, :, 1],
            np.matvec(rotations[first], self.edge_directions)[is_used],
        )
        covariance = np.vstack(targets).T @ np.vstack(sources)
        left, _, right = np.linalg.svd(covariance)
        return left @ np.diag([1, 1, np.linalg.det(left @ right)]) @ right


def _label_components(ends: np.ndarray, count: int) -> np.ndarray:
    adjacency = sparse.coo_array((np.ones(len(ends)), tuple(ends.T)), (count, count))
    return csgraph.connected_components(adjacency, directed=False)[1]


def _build_cross_matrices(vectors: np.ndarray) -> np.ndarray:
    """Return the (N, 3, 3) matrices M for which M @ x is the cross product of a vector with x."""
    return np.cross(np.eye(3), vectors[:, None])
