import numpy as np

from panochange.clouds.rendering.depth import compare_ranges, is_nearer
from panochange.labels import DepthChange


def test_tolerance_grows_with_the_range():
    range_m, other_range_m = np.array(
        [[1, 1, 50, 50, 5, np.inf], [1.1, 1.2, 51, 52, np.inf, np.inf]]
    )
    assert is_nearer(range_m, other_range_m).tolist() == [False, True, False, True, True, False]


def test_shifted_depth_edge_is_not_an_addition():
    range0_m = np.float32([[2, 2, 9, 9, 9, 9, 9]])
    range1_m = np.float32([[2, 2, 2, 9, 9, 4, np.inf]])
    unchanged, removed, added, edge = DepthChange
    expected = [unchanged, unchanged, added, unchanged, unchanged, added, removed]
    assert compare_ranges(range0_m, range1_m)[0].tolist() == expected
    expected[2] = expected[6] = edge
    assert compare_ranges(range0_m, range1_m, mark_edges=True)[0].tolist() == expected
