"""A panoramic camera on the roof of a car, and the ground truth of its pixels."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.random import Generator

from ...geometry.camera import Camera
from ...geometry.pose import Pose
from ..assets.meshes import Model, build_box, revolve_profile, transform_model
from ..assets.scenery import CAR_COLORS, HATCHBACK, build_car
from ..assets.textures import BLACK, generate_noise
from ..street import SceneObject
from .lighting import RAY_OFFSET_M, Lighting
from .ray_casting import RayCaster, RayHits, compute_dot_products

SKY_RANGE_M = 1e9
_SPHERE = Camera()
_CHUNK_RAY_COUNT = 1 << 15  # keeps the arrays of one chunk in the CPU cache
_COARSE_FACTOR = 4  # ambient occlusion and reflections are computed at width / _COARSE_FACTOR
_EDGE_LAPLACIAN = 45  # pixels whose absolute Laplacian is higher are supersampled
_SUBPIXEL_OFFSETS = np.array([[-0.3, -0.2], [0.3, -0.2], [0.0, 0.36]])
_MIN_REFLECTIVE_GLOSS = 21


@dataclass(frozen=True, eq=False)
class RenderedPanorama:
    """A full equirectangular panorama, with the ground truth at each pixel center.

    Attributes:
        rgb: uint8 (H, W, 3) colors.
        range_m: float32 (H, W) distances; SKY_RANGE_M in the sky.
        object_index: int32 (H, W) indices into the objects; -1 for the sky and the ego vehicle.
    """

    rgb: np.ndarray
    range_m: np.ndarray
    object_index: np.ndarray


def render_sky(rng: Generator, lighting: Lighting) -> np.ndarray:
    """Return the (512, 1024, 3) radiance of a sky with random clouds, as a panorama along Y."""
    rays = _SPHERE.compute_rays((512, 1024))[:256]
    up, sun_cosine = rays[..., 2:], rays @ lighting.sun_direction
    haze = np.exp(-3.5 * up)
    clear_sky = haze * np.float32(0.75) + np.array([0.14, 0.33, 0.88], np.float32)
    # The clouds lie in a horizontal plane, so perspective compresses them toward the horizon.
    x, y = np.moveaxis(256 + 55 * rays[..., :2] / (up + 0.22), 2, 0)
    noise = generate_noise(rng, (512, 512), (48, 30))
    noise += 0.5 * generate_noise(rng, (512, 512), (14, 8))
    noise += 0.16 * generate_noise(rng, (512, 512), (4, 2))
    depth = cv2.remap(noise, x, y, cv2.INTER_LINEAR)[..., None] + 5 * (lighting.cloud_cover - 0.55)
    opacity = np.clip(depth / 1.1, 0, 1) ** 1.3 * (1 - 0.6 * haze**2)
    cloud = np.array([0.62, 0.66, 0.76], np.float32) + 1.9 * np.exp(-0.55 * np.maximum(depth, 0))
    glare = 0.45 * np.exp(14 * (sun_cosine - 1)) + 12 * np.exp(900 * (sun_cosine - 1))
    sunlight = glare[..., None] * lighting.sun_color * (1 - 0.85 * opacity)
    upper_half = clear_sky + opacity * (cloud - clear_sky) + sunlight
    return np.pad(upper_half, ((0, 256), (0, 0), (0, 0)), "edge")


def render_panorama(
    objects: Sequence[SceneObject],
    date_index: int,
    grade: float,
    pose: Pose,
    lighting: Lighting,
    sky: np.ndarray,
    width: int,
) -> RenderedPanorama:
    """Render a street, including the vehicle that carries the camera.

    Args:
        objects: Everything in the street.
        date_index: 0 for the objects' earlier models, 1 for the later ones.
        grade: The rise of the ground per meter along Y.
        pose: The camera's pose in street coordinates, without pitch or roll.
        lighting: The illumination and exposure.
        sky: The result of `render_sky`.
        width: The width in pixels, a multiple of 8. The height is half of it.

    Raises:
        ValueError: If `pose` is not level.
    """
    ego_vehicle = _build_ego_vehicle(pose.position, _get_level_heading_deg(pose), grade)
    ray_caster = RayCaster([*(item.models[date_index] for item in objects), ego_vehicle], grade)
    panorama = trace_panorama(ray_caster, pose, lighting, sky, width, range(width // 2))
    panorama.object_index[panorama.object_index == len(objects)] = -1
    return panorama


def trace_panorama(
    ray_caster: RayCaster,
    pose: Pose,
    lighting: Lighting,
    sky: np.ndarray,
    width: int,
    traced_rows: range,
) -> RenderedPanorama:
    """Render the models of `ray_caster` as `render_panorama` does; black outside `traced_rows`."""
    position, heading_deg = pose.position, _get_level_heading_deg(pose)
    height, coarse_width = width // 2, width // _COARSE_FACTOR
    coarse_rays = _compute_rays(
        position, heading_deg, *_get_pixel_centers(coarse_width), coarse_width
    )
    coarse_hits = ray_caster.cast_rays(*coarse_rays, _COARSE_FACTOR * 2 * np.pi / width)
    sky_visibility = _estimate_sky_visibility(ray_caster, coarse_hits, coarse_width)
    sky_visibility = cv2.resize(sky_visibility, (width, height)).ravel()
    sky = np.roll(cv2.resize(sky, (width, height)), -round(heading_deg / 360 * width), axis=1)
    environment = cv2.resize(sky, (coarse_width, coarse_width // 2))
    environment.reshape(-1, 3)[coarse_hits.ray_index] = lighting.shade_hits(ray_caster, coarse_hits)
    fog_color = sky[height // 2].mean(axis=0)

    def trace_rays(pixels: np.ndarray, x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, RayHits]:
        origins, directions = _compute_rays(position, heading_deg, x, y, width)
        hits = ray_caster.cast_rays(origins, directions, 2 * np.pi / width)
        surface = lighting.shade_hits(ray_caster, hits, sky_visibility[pixels[hits.ray_index]])
        _add_reflections(surface, hits, directions, environment, heading_deg)
        surface += (fog_color - surface) * np.minimum(hits.range_m / 1500, 0.3)[:, None]
        radiance = sky.reshape(-1, 3).take(pixels, axis=0)
        radiance[hits.ray_index] = surface
        return lighting.apply_exposure(radiance), hits

    rgb = np.zeros((height * width, 3), np.float32)
    range_m = np.full(height * width, SKY_RANGE_M, np.float32)
    object_index = np.full(height * width, -1, np.int32)
    x, y = _get_pixel_centers(width)
    for chunk in _iterate_chunks(len(traced_rows), width):
        rows = slice(traced_rows.start + chunk.start, traced_rows.start + chunk.stop)
        pixels = np.arange(rows.start * width, rows.stop * width)
        rgb[pixels[0] : pixels[-1] + 1], hits = trace_rays(pixels, x, y[rows])
        hit_pixels = pixels[hits.ray_index]
        range_m[hit_pixels], object_index[hit_pixels] = hits.range_m, hits.model_index

    # Adaptive antialiasing: only pixels at intensity edges get more samples.
    gray = cv2.cvtColor(rgb.reshape(height, width, 3), cv2.COLOR_RGB2GRAY)
    edges = np.flatnonzero(abs(cv2.Laplacian(gray, cv2.CV_32F)) > _EDGE_LAPLACIAN)
    sample_count = len(_SUBPIXEL_OFFSETS)
    for chunk in _iterate_chunks(len(edges), sample_count):
        pixels = np.repeat(edges[chunk], sample_count)
        dx, dy = np.tile(0.5 + _SUBPIXEL_OFFSETS.T, len(edges[chunk]))
        samples, _ = trace_rays(pixels, pixels % width + dx, pixels // width + dy)
        rgb[edges[chunk]] += samples.reshape(-1, sample_count, 3).sum(axis=1)
    rgb[edges] /= 1 + sample_count
    return RenderedPanorama(
        _apply_camera_response(rgb.reshape(height, width, 3)),
        range_m.reshape(height, width),
        object_index.reshape(height, width),
    )


def render_change_mask(
    objects: Sequence[SceneObject], grade: float, pose: Pose, panorama0: RenderedPanorama
) -> np.ndarray:
    """Return the bool (H, W) ground truth: where a changed object is visible at either date.

    Args:
        objects: The objects that `panorama0` was rendered from.
        grade: The rise of the ground per meter along Y.
        pose: The pose that `panorama0` was rendered from.
        panorama0: The earlier date's panorama. Its surfaces occlude the later models.
    """
    later_models = RayCaster([item.models[1] for item in objects if item.changed], grade)
    mask = np.array([*(item.changed for item in objects), False])[panorama0.object_index]
    height, width = mask.shape
    heading_deg, (x, y) = _get_level_heading_deg(pose), _get_pixel_centers(width)
    for rows in _iterate_chunks(height, width):
        rays = _compute_rays(pose.position, heading_deg, x, y[rows], width)
        mask[rows] |= later_models.measure_range(*rays).reshape(-1, width) < panorama0.range_m[rows]
    return mask


def _get_level_heading_deg(pose: Pose) -> float:
    """Return the heading from -90 to 270, which is continuous in both driving directions.

    The rays are float32, so headings that differ by 360 degrees would give different pixels.
    """
    if not np.allclose(pose.rotation[2], (0, 0, 1)):
        raise ValueError(f"pose must have no pitch or roll, got the up axis {pose.rotation[:, 2]}")
    return (pose.heading_deg + 90) % 360 - 90


def _compute_rays(
    position: np.ndarray, heading_deg: float, x: np.ndarray, y: np.ndarray, width: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the float32 (N, 3) origins and directions of the rays through pixel coordinates."""
    x, y = (x + heading_deg / 360 * width).astype(np.float32), y.astype(np.float32)
    directions = _SPHERE.unproject(x, y, (width // 2, width)).reshape(-1, 3)
    return np.tile(position.astype(np.float32), (len(directions), 1)), directions


def _get_pixel_centers(width: int) -> tuple[np.ndarray, np.ndarray]:
    return np.arange(width) + 0.5, np.arange(width // 2)[:, None] + 0.5


def _iterate_chunks(item_count: int, rays_per_item: int) -> Iterator[slice]:
    step = max(1, _CHUNK_RAY_COUNT // rays_per_item)
    return (slice(start, min(item_count, start + step)) for start in range(0, item_count, step))


def _build_ego_vehicle(position: np.ndarray, heading_deg: float, grade: float) -> Model:
    x, y, z = position
    mast_top = z - grade * y - 0.35
    model = transform_model(build_car(CAR_COLORS[1], HATCHBACK), (0, -0.35, 0))
    model += revolve_profile([(0, mast_top), (0.07, mast_top), (0.05, 1.4)], BLACK)
    for rack_y in (-0.4, 0.4):
        model += build_box((1.2, 0.04, 0.04), (0, rack_y, 1.5), BLACK)
    return transform_model(model, (x, y, 0), (heading_deg + 180,))


def _estimate_sky_visibility(
    ray_caster: RayCaster, hits: RayHits, width: int, sample_count: int = 4
) -> np.ndarray:
    """Return float32 (width / 2, width) values of 1 minus the ambient occlusion.

    Sampling is interleaved: each pixel of a 3x3 block casts `sample_count` different directions
    of a Fibonacci sphere, and a 3x3 box filter combines them. Near occluders weigh most.
    """
    index = np.arange(9 * sample_count) + 0.5
    z, angle = 1 - 2 * index / len(index), index * np.pi * (3 - 5**0.5)
    radius = np.sqrt(1 - z * z)
    sphere = np.stack([np.cos(angle) * radius, np.sin(angle) * radius, z], axis=1)
    block_index = hits.ray_index // width % 3 * 3 + hits.ray_index % width % 3
    origins = hits.points + RAY_OFFSET_M * hits.normals
    occlusion = np.zeros(len(origins), np.float32)
    for sample in range(sample_count):
        directions = hits.normals + sphere.astype(np.float32)[block_index + 9 * sample]
        directions /= np.sqrt(compute_dot_products(directions, directions))[:, None] + 1e-6
        range_m = ray_caster.measure_range(origins, directions)
        occlusion += (0.35 * (range_m < 100) + 0.65 / (1 + range_m / 1.5)) / sample_count
    visibility = np.full((width // 2, width), 0.85, np.float32)
    visibility.ravel()[hits.ray_index] = 1 - occlusion
    return cv2.blur(visibility, (3, 3))


def _add_reflections(
    radiance: np.ndarray,
    hits: RayHits,
    directions: np.ndarray,
    environment: np.ndarray,
    heading_deg: float,
) -> None:
    """Blend an environment map into the `radiance` of glossy hits, with a Fresnel term."""
    glossy = np.flatnonzero(hits.texels[:, 3] >= _MIN_REFLECTIVE_GLOSS)
    normals, incident = hits.normals[glossy], directions[hits.ray_index[glossy]]
    cosine = -compute_dot_products(normals, incident)
    x, y = _SPHERE.project(incident + 2 * cosine[:, None] * normals, environment.shape)
    height, width = environment.shape[:2]
    column = (x - heading_deg / 360 * width).astype(int) % width
    reflected = environment[np.minimum(y.astype(int), height - 1), column]
    reflectance = hits.texels[glossy, 3] / np.float32(255) * (0.16 + 0.8 * (1 - cosine) ** 4)
    radiance[glossy] += (reflected - radiance[glossy]) * reflectance[:, None]


def _apply_camera_response(rgb: np.ndarray) -> np.ndarray:
    """Return uint8 pixels after lens blur and an S-shaped contrast curve."""
    values = np.linspace(0, 1, 256)
    curve = (255 * (values - 0.055 * np.sin(2 * np.pi * values))).round().astype(np.uint8)
    return cv2.LUT(cv2.convertScaleAbs(cv2.GaussianBlur(rgb, (3, 3), 0.45)), curve)
