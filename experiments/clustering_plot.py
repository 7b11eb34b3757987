"""Plots the docs' figure of k-means and a mixture on synthetic clusters of unequal spread.

python -m experiments.clustering_plot
"""

import matplotlib.pyplot as plt
import numpy as np
from absl import app, flags

from experiments.clustering import files
from spherecluster import SphericalKMeans, VonMisesFisherMixture, sample_vMF

_OUT = flags.DEFINE_string("out", "docs/images/spherecluster.png", "Image file.")
_COLORS = np.array(["#0072B2", "#D55E00", "#009E73"])


def main(_: list[str]) -> None:
    files.check_output_flag(_OUT.value)
    means = np.array([[1, -0.35, 0.1], [1, 0.45, 0.65], [1, 0.55, -0.4]])
    X = np.vstack(list(map(sample_vMF, means, [12, 200, 90], [500, 200, 250], range(3))))
    models = {
        "SphericalKMeans": SphericalKMeans(3, random_state=0),
        "VonMisesFisherMixture": VonMisesFisherMixture(3, random_state=0),
    }
    longitude, latitude = np.meshgrid(np.linspace(-1, 1, 49) * np.pi / 2, np.linspace(0, np.pi, 49))
    sphere = np.sin(latitude) * np.cos(longitude), np.sin(latitude) * np.sin(longitude)
    figure, panels = plt.subplots(
        1, 2, figsize=(8, 4), subplot_kw={"projection": "3d"}, layout="constrained"
    )
    for axes, (title, model) in zip(panels, models.items(), strict=True):
        model.fit(X)
        colors = _COLORS[(model.cluster_centers_ @ means.T).argmax(1)]
        axes.plot_wireframe(*sphere, np.cos(latitude), color="0.85", lw=0.5, rstride=4, cstride=4)
        axes.scatter(*X.T, c=colors[model.labels_], s=5, depthshade=False)
        axes.plot(*model.cluster_centers_.T, "kX", markeredgecolor="white", ms=10, zorder=9)
        axes.view_init(elev=8, azim=8)
        axes.set(title=title, xlim=(-1, 1), ylim=(-1, 1), zlim=(-1, 1))
        axes.set_box_aspect((1, 1, 1), zoom=1.5)
        axes.set_axis_off()
    figure.savefig(_OUT.value, dpi=110)


if __name__ == "__main__":
    app.run(main)
