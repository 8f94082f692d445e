import os
from functools import cache
from pathlib import Path
from types import SimpleNamespace

import pytest
from click.testing import CliRunner

from panochange_cli.main import main


@pytest.fixture(scope="session")
def data_directory():
    """The directory of real data, which is not part of the repository."""
    directory = os.environ.get("PANOCHANGE_DATA")
    if not directory:
        pytest.skip("PANOCHANGE_DATA does not name the directory of real data")
    return Path(directory).resolve()


@pytest.fixture
def run_cli(tmp_path, monkeypatch):
    """Run the command line in an empty directory, and check its exit status."""
    monkeypatch.chdir(tmp_path)

    def invoke(*arguments, status=0):
        result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result

    return invoke


@pytest.fixture
def run_cli_expecting_error(run_cli):
    """Run a command that must fail, and return its error line."""

    def invoke(*arguments):
        error_line = run_cli(*arguments, status=1).stderr.splitlines()[-1]
        assert error_line.startswith("Error: ")
        return error_line

    return invoke


@pytest.fixture(scope="session")
def simulated_panoramas():
    """Both dates of a simulated street as 1024x512 panoramas, and the true change."""
    from panochange.demo import SEED
    from panochange.simulation.scene import SimulatedScene

    return SimulatedScene(SEED, 0, "equal").render_photos(1024)


@pytest.fixture(scope="session")
def simulated_strips(simulated_panoramas):
    """The same as 1024x224 strips."""
    return tuple(array[144:368] for array in simulated_panoramas)


@pytest.fixture(scope="session")
def get_detector():
    """A cached `Detector` constructor, so that each model is loaded once."""
    from panochange import Detector

    return cache(Detector)


@pytest.fixture(scope="session")
def displaced_views():
    """An unchanged simulated street from two lanes, 5 m apart, and the later view with a box."""
    import numpy as np

    from panochange import Camera
    from panochange.geometry.pose import Pose
    from panochange.simulation.assets.meshes import build_box
    from panochange.simulation.drive import BlockCache
    from panochange.simulation.sensors.camera import render_panorama, render_sky
    from panochange.simulation.sensors.lighting import Lighting
    from panochange.simulation.street import SceneObject, Street

    rng = np.random.default_rng(2027)
    objects = BlockCache(Street.sample(rng), "none").get_objects_near(0)
    box = SceneObject(([], build_box((1.2, 1.2, 1.6), (0, 9.5, 0), (200, 40, 30))))
    poses = Pose.from_angles((1.2, 0, 2.4), 2), Pose.from_angles((-1.2, 4.4, 2.4), 175)
    lightings = Lighting.sample(rng), Lighting.sample(rng)

    def render(date, scene, pose_index):
        sky = render_sky(np.random.default_rng(date), lightings[date])
        return render_panorama(scene, date, 0, poses[pose_index], lightings[date], sky, 1024)

    with_box, box_from_t0 = (render(1, [*objects, box], pose_index) for pose_index in (1, 0))
    return SimpleNamespace(
        camera=Camera(),
        poses=poses,
        baseline_m=5.0,
        unchanged=(render(0, objects, 0), render(1, objects, 1)),
        rgb_with_box=with_box.rgb,
        box_masks=[view.object_index == len(objects) for view in (box_from_t0, with_box)],
    )
