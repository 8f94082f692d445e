import numpy as np
import pytest
from pye57 import libe57

from panochange import read_cloud


def write_e57(path, columns, rotation, translation):
    """Write one scan whose pose members are stored in the order of the two dictionaries."""
    file = libe57.ImageFile(str(path), "w")
    scan, pose, prototype = (libe57.StructureNode(file) for _ in range(3))
    for name, members in (("rotation", rotation), ("translation", translation)):
        node = libe57.StructureNode(file)
        for member, value in members.items():
            node.set(member, libe57.FloatNode(file, value))
        pose.set(name, node)
    for name in columns:
        prototype.set(name, libe57.FloatNode(file, 0.0))
    points = libe57.CompressedVectorNode(file, prototype, libe57.VectorNode(file, True))
    scan.set("pose", pose)
    scan.set("points", points)
    scans = libe57.VectorNode(file, True)
    file.root().set("data3D", scans)
    scans.append(scan)
    arrays = {name: np.array(values, np.float64) for name, values in columns.items()}
    buffers = libe57.VectorSourceDestBuffer()
    for name, array in arrays.items():
        buffers.append(libe57.SourceDestBuffer(file, name, array, len(array), True, True))
    writer = points.writer(buffers)
    writer.write(len(array))
    writer.close()
    file.close()
    return path


POINTS = {"cartesianX": [10, 0, 0], "cartesianY": [0, 20, 0], "cartesianZ": [0, 0, 3]}


@pytest.mark.parametrize("order", ["wxyz", "xyzw", "zwyx"])
def test_pose_members_are_read_by_name(tmp_path, order):
    quarter_turn = {"w": 0.5**0.5, "x": 0.0, "y": 0.0, "z": 0.5**0.5}
    rotation = {name: quarter_turn[name] for name in order}
    translation = {name: {"x": 100.0, "y": 200.0, "z": 5.0}[name] for name in order if name != "w"}
    cloud = read_cloud(write_e57(tmp_path / "a.e57", POINTS, rotation, translation))
    np.testing.assert_allclose(cloud.xyz, [(100, 210, 5), (80, 200, 5), (100, 200, 8)])
    assert cloud.scanner.tolist() == [[100, 200, 5]]


def test_invalid_colors_and_intensities_are_not_used(tmp_path):
    columns = POINTS | dict.fromkeys(("colorRed", "colorGreen", "colorBlue"), (65535, 40, 50))
    columns |= {"intensity": [9e9, 0.2, 0.4]}
    columns |= dict.fromkeys(("isColorInvalid", "isIntensityInvalid"), (1, 0, 0))
    identity = {"w": 1.0, "x": 0.0, "y": 0.0, "z": 0.0}
    cloud = read_cloud(write_e57(tmp_path / "a.e57", columns, identity, dict.fromkeys("xyz", 0.0)))
    assert cloud.rgb[:, 0].tolist() == [0, 40, 50]
    assert cloud.intensity == pytest.approx([0.3, 0.2, 0.4])
