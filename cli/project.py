"""`panochange project`."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from panochange.io.atomic import (
    check_output_path,
    find_unused_directory,
    write_directory_atomically,
)

from . import options

if TYPE_CHECKING:
    from panochange.geometry.camera import Camera


@click.command()
@click.argument("cloud", type=options.PATH)
@click.option(
    "--at",
    "viewpoint",
    type=(float, float, float),
    metavar="X Y Z",
    help="The viewpoint, in the cloud's own units.  [default: a free position at camera height]",
)
@click.option("--heading", "heading_deg", default=0.0, help="Degrees clockwise from +Y.")
@click.option("--pitch", "pitch_deg", default=0.0, help="Degrees upward.")
@click.option("--roll", "roll_deg", default=0.0, help="Degrees by which the right side is lowered.")
@click.option(
    "--quaternion",
    type=(float, float, float, float),
    metavar="W X Y Z",
    help="The camera-to-world rotation instead, with camera axes x right, y down, z forward.",
)
@click.option(
    "--fov",
    type=click.FloatRange(1, 170),
    help="Render a pinhole image with this horizontal field of view, in degrees.",
)
@click.option(
    "--intrinsics",
    type=(float, float, float, float),
    metavar="FX FY CX CY",
    help="Render a pinhole image with these intrinsics, in pixels of --width and --height.",
)
@click.option("--width", default=4096, show_default=True, help="The image width in pixels.")
@click.option(
    "--height",
    type=click.IntRange(1),
    help="The image height.  [default: half the width; three quarters with --fov]",
)
@click.option("--fill/--no-fill", default=True, help="Close the gaps between points.")
@options.up
@options.unit
@click.option(
    "--out", "output_directory", type=options.PATH, help="A directory.  [default: <stem>-view]"
)
@options.overwrite
def project(
    cloud: Path,
    viewpoint: Any,
    quaternion: tuple[float, ...] | None,
    fov: float | None,
    intrinsics: tuple[float, ...] | None,
    output_directory: Path | None,
    overwrite: bool,
    **settings: Any,
) -> None:
    """Render color and range images of a point cloud.

    CLOUD is a LAS, LAZ, PLY, PCD, E57 or text file, or a directory of LAS or LAZ tiles.

    \b
    Example:
      panochange project street.laz --at 119325 485137 2.5 --out view
      panochange project street.laz --heading 90 --pitch 10 --fov 70 --width 1600
    """
    import numpy as np

    from panochange.clouds.projection import project as project_cloud
    from panochange.geometry.pose import Pose

    if quaternion:
        if not viewpoint or not 0.9 < np.linalg.norm(quaternion) < 1.1:
            raise click.UsageError("--quaternion must have length 1, and requires --at")
        viewpoint = Pose.from_quaternion(viewpoint, quaternion)
    camera = _build_camera(settings["width"], settings["height"], fov, intrinsics)
    output_directory = output_directory or find_unused_directory(f"{cloud.absolute().stem}-view")
    check_output_path(output_directory / "view.json", overwrite)
    # Entered first, so that an unwritable directory fails before the rendering.
    with write_directory_atomically(output_directory, overwrite, [cloud]) as temporary_directory:
        view = project_cloud(cloud, viewpoint, camera=camera, **settings)
        view.save(temporary_directory)
    x, y, z = view.frame.to_file(view.pose.position)
    click.echo(
        f"Seen from --at {x:.2f} {y:.2f} {z:.2f}; {view.valid.mean():.0%} of pixels are filled"
    )
    click.echo(f"Wrote {output_directory}")


def _build_camera(
    width: int, height: int | None, fov: float | None, intrinsics: tuple[float, ...] | None
) -> Camera:
    """Return a pinhole camera, or the equirectangular band of square pixels that fits the size."""
    import numpy as np

    from panochange.clouds.rendering.panorama import validate_width
    from panochange.geometry.camera import Camera

    validate_width(width)
    if intrinsics:
        if fov or not height or min(intrinsics[:2]) <= 0 or not np.isfinite(intrinsics).all():
            raise click.UsageError(
                "--intrinsics requires --height and positive focal lengths, and excludes --fov"
            )
        return Camera.from_intrinsics((height, width), *intrinsics)
    if fov:
        return Camera.from_perspective((height or width * 3 // 4, width), fov)
    return Camera.from_strip((height or width // 2, width))
