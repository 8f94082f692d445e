"""Camera models, poses, geodesy and raster operations."""
