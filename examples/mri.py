"""Put an MRI volume through a 3D filter bank and pooling, check it by SciPy, and draw slices.

Needs nibabel, SciPy and Matplotlib. By default it reads the two scans that nibabel ships.
"""

import argparse
from pathlib import Path

import nibabel
import numpy as np
from matplotlib.figure import Figure
from scipy import ndimage

import pycudnn

SHIPPED = Path(nibabel.__file__).parent / "tests" / "data"
FILTERS = ("smoothed", "d/dx", "d/dy", "d/dz", "Laplacian")
SIGMA, RADIUS = 0.8, 2  # in voxels


def load(path):
    """A scan's first volume, with x to the right, y to the front and z up, and its voxel size."""
    image = nibabel.as_closest_canonical(nibabel.load(path))
    voxels = np.asarray(image.dataobj)
    voxels = voxels[..., 0] if voxels.ndim == 4 else voxels
    # Only the type changes: pycudnn takes the file's byte order and axis order as they come.
    floats = np.dtype(np.float32).newbyteorder(voxels.dtype.byteorder)
    return voxels.astype(floats), image.header.get_zooms()[:3]


def filter_bank():
    """A Gaussian, its three first derivatives and its Laplacian, as (5, 1, 5, 5, 5)."""
    offsets = np.indices([2 * RADIUS + 1] * 3) - RADIUS
    squared = (offsets**2).sum(axis=0) / SIGMA**2
    gaussian = np.exp(-squared / 2)
    gaussian /= gaussian.sum()
    kernels = [gaussian, *(-offsets / SIGMA**2 * gaussian), (squared - 3) / SIGMA**2 * gaussian]
    return np.array(kernels, np.float32)[:, None]


def by_pycudnn(volume, device):
    responses = pycudnn.conv3d(
        volume[None], filter_bank(), padding="same", mode="convolution", device=device
    )
    edges = np.linalg.norm(responses[1:4], axis=0)
    return dict(zip(FILTERS, responses, strict=True)) | {
        "edges, max pooled": pycudnn.max_pool3d(edges[None], 2, device=device)[0],
        "average pooled": pycudnn.avg_pool3d(volume[None], 2, device=device)[0],
    }


def by_scipy(volume):
    """SciPy makes its own kernels, so this checks the filter bank too."""
    volume = volume.astype(np.float64)
    options = {"sigma": SIGMA, "radius": RADIUS, "mode": "constant"}
    orders = [(0, 0, 0), (1, 0, 0), (0, 1, 0), (0, 0, 1)]
    responses = [ndimage.gaussian_filter(volume, order=order, **options) for order in orders]
    responses.append(ndimage.gaussian_laplace(volume, **options))
    edges = ndimage.gaussian_gradient_magnitude(volume, **options)
    ends = np.s_[1::2, 1::2, 1::2]  # a window of 2 covers a voxel and the one before it
    return dict(zip(FILTERS, responses, strict=True)) | {
        "edges, max pooled": ndimage.maximum_filter(edges, 2)[ends],
        "average pooled": ndimage.uniform_filter(volume, 2)[ends],
    }


def draw(panel, name, volumes, voxel):
    """One column for each volume, with its middle axial and coronal slices."""
    panel.suptitle(name, fontweight="bold")
    _, front, up = np.multiply(volumes["scan"].shape, voxel)
    grid = panel.subplots(2, len(volumes), height_ratios=[front, up])
    for column, (title, volume) in zip(grid.T, volumes.items(), strict=True):
        # The step to the zero padding would outshine the tissue, so the border sets no scale.
        top = np.percentile(np.abs(volume[(slice(RADIUS, -RADIUS),) * 3]), 99.5)
        signed = title in FILTERS[1:]
        colours = {"cmap": "RdBu_r" if signed else "gray", "vmin": -top * signed, "vmax": top}
        for axes, cut, height in zip(column, (2, 1), (voxel[1], voxel[2]), strict=True):
            section = volume.take(volume.shape[cut] // 2, axis=cut).T
            axes.imshow(section, origin="lower", aspect=height / voxel[0], **colours)
            axes.set(xticks=[], yticks=[])
        column[0].set_title(title)
    grid[0, 0].set_ylabel("axial")
    grid[1, 0].set_ylabel("coronal")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    shipped = [SHIPPED / "example4d.nii.gz", SHIPPED / "anatomical.nii"]
    parser.add_argument("scans", nargs="*", type=Path, default=shipped, help="NIfTI files")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--output", type=Path, default=Path("mri.png"))
    options = parser.parse_args()

    figure = Figure(figsize=(16, 3.8 * len(options.scans)), layout="constrained")
    panels = figure.subfigures(len(options.scans), squeeze=False)[:, 0]
    for path, panel in zip(options.scans, panels, strict=True):
        volume, voxel = load(path)
        ours, theirs = by_pycudnn(volume, options.device), by_scipy(volume)
        gap = np.max([np.abs(ours[k] - theirs[k]).max() / np.abs(theirs[k]).max() for k in theirs])
        print(f"{path.name} {volume.shape} {volume.dtype.str}: differs from SciPy by {gap:.1e}")
        if not gap < 1e-4:
            raise SystemExit("the results do not agree")
        draw(panel, path.name, {"scan": volume} | ours, voxel)
    figure.savefig(options.output)
    print(f"saved {options.output}")


if __name__ == "__main__":
    main()
