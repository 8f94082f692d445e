import numpy as np
import pytest

from panochange import Camera, PanochangeError
from panochange.clouds.cloud import Cloud
from panochange.geometry.pose import Pose
from panochange.images.reading import Photo
from panochange.objects.geometric.method import load_geometric
from panochange.objects.scene import IndexedScene
from panochange.pipelines.fusion import PosedPhotoPair, classify_with_photos, colorize_cloud

from ..helpers.scans import (
    KIOSK,
    NORTH_WALL,
    POST,
    SENSOR_POSITION,
    YARD,
    intersect_boxes,
    sample_boxes,
    scan_boxes,
)

SPHERE = Camera()


def render_photo(boxes, pose, camera=SPHERE, shape=(256, 512)):
    range_m = intersect_boxes(
        boxes, pose.position, pose.rotate_to_world(camera.compute_rays(shape))
    )
    rgb = np.uint8([box.rgb for box in boxes])[range_m.argmin(-1)]
    rgb[np.isinf(range_m.min(-1))] = 150, 190, 240
    return Photo(rgb, None, camera)


@pytest.mark.parametrize("camera", [SPHERE, Camera.from_perspective((256, 512), 90)])
def test_only_visible_points_get_the_color_of_the_photo(camera):
    boxes, pose = [*YARD, KIOSK], Pose.from_angles(SENSOR_POSITION, 10, -5, 3)
    xyz = sample_boxes(boxes).xyz
    rgb = colorize_cloud(Cloud(xyz), [(render_photo(boxes, pose, camera), pose)]).rgb
    is_kiosk_front = KIOSK.contains(xyz) & (xyz[:, 1] < 4.02) & (xyz[:, 2] > 0.2)
    assert (rgb[is_kiosk_front] == KIOSK.rgb).all(axis=1).mean() > 0.9
    is_occluded = NORTH_WALL.contains(xyz) & (abs(xyz[:, 0]) < 1.7) & (xyz[:, 2] < 2.5)
    assert not rgb[is_occluded].any()


def test_photos_show_repainting_in_colorless_scans():
    epochs = [*YARD, KIOSK], [*YARD, KIOSK._replace(rgb=(40, 160, 60))]
    poses = Pose.from_angles(SENSOR_POSITION), Pose.from_angles((1.5, -1, 2), 170)
    scene = IndexedScene(*(Cloud(scan_boxes(boxes, seed).xyz) for seed, boxes in enumerate(epochs)))
    positions = np.array([(0, 4.2, 0), (np.add(POST.low, POST.high) / 2) * (1, 1, 0)])
    pair = PosedPhotoPair(*map(render_photo, epochs, poses, strict=True), *poses)
    labels = [prediction.label for prediction in classify_with_photos(scene, positions, [pair])]
    assert labels == ["color_change", "nochange"]
    assert [p.label for p in load_geometric()(scene, positions)] == ["nochange", "nochange"]
    with pytest.raises(PanochangeError, match="needs posed photos"):
        classify_with_photos(scene, positions)
