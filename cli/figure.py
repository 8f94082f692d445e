"""`panochange figure`."""

from pathlib import Path

import click

from . import options


@click.command()
@click.argument("results", metavar="RESULT...", nargs=-1, required=True, type=options.PATH)
@click.option(
    "--out", "output_path", required=True, type=options.PATH, help="A .png, .pdf or .svg file."
)
@click.option("--truth", type=options.PATH, help="A ground-truth mask, to draw the errors.")
@click.option(
    "--polarity",
    type=click.Choice(["white", "black"], case_sensitive=False),
    help="The color of change in --truth.  [default: white; required if ambiguous]",
)
@click.option("--panels", is_flag=True, help="Write separate images into the directory --out.")
@options.overwrite
def figure(
    results: tuple[Path, ...],
    output_path: Path,
    truth: Path | None,
    polarity: str | None,
    panels: bool,
    overwrite: bool,
) -> None:
    """Draw saved results as PNG, PDF or SVG.

    Each RESULT is a directory that `panochange detect` wrote. Several are drawn side by side, on
    one color scale.

    \b
    Example:
      panochange figure before-change --out figure.pdf
      panochange figure pool3 pool4 pool5 --truth mask.png --out layers.svg
    """
    from panochange.plots.export import export_results

    export_results(results, output_path, truth, polarity, panels, overwrite)
    click.echo(f"Wrote {output_path}")
