"""The estimators' validated input, and the padding of arrays to and from compiled programs."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import numpy as np
from jax.sharding import Mesh
from jaxtyping import Float, PRNGKeyArray

from spherecluster.core import buckets, ingest
from spherecluster.core.rows import Rows
from spherecluster.core.validation import Matrix
from spherecluster.seeding import random_orthonormal

T = TypeVar("T")


@dataclasses.dataclass
class InputData:
    """A validated matrix, which may share the caller's memory, with its row lengths and weights."""

    X: Matrix
    lengths: Float[np.ndarray, " N"]
    weights: Float[np.ndarray, " N"]  # Zero for all-zero rows.
    dtype: np.dtype  # The working dtype.
    mesh: Mesh
    uploaded: jax.Array | None = None  # The unit rows, if an accelerator already has them.

    def __len__(self) -> int:
        return len(self.weights)

    def __getitem__(self, index: np.ndarray | slice) -> "InputData":
        return InputData(
            self.X[index], self.lengths[index], self.weights[index], self.dtype, self.mesh
        )

    @functools.cached_property
    def weight_scale(self) -> float:
        """The divisor of `rows.weights`, which keeps any weights within float32's range."""
        return float(self.weights.max()) or 1.0

    @functools.cached_property
    def rows(self) -> Rows:
        weights = self.weights if self.weight_scale == 1 else self.weights / self.weight_scale
        return ingest.build_rows(
            self.X, self.lengths, weights, self.mesh, self.dtype, self.uploaded
        )

    def detach_input(self) -> "InputData":
        """Drops the reference to the caller's matrix, which the caller may modify.

        Returns:
            The same data, backed by the normalised copy in `rows`.
        """
        X = ingest.copy_to_host(self.rows, len(self))
        return dataclasses.replace(self, X=X, lengths=np.sign(self.lengths), uploaded=None)

    def count_padded_clusters(self, n_clusters: int) -> int:
        """Computes the number of clusters to compile for.

        Args:
            n_clusters: The number of real clusters.

        Returns:
            That number, plus placeholders if the data are small.
        """
        return buckets.round_up_clusters(n_clusters, *self.X.shape)

    def pad_clusters(self, per_cluster: T) -> T:
        """Adds all-zero placeholder clusters.

        Args:
            per_cluster: A pytree of arrays with one entry for each cluster.

        Returns:
            The arrays, padded to `count_padded_clusters`.
        """

        def pad_array(array: np.ndarray) -> np.ndarray:
            padding = np.zeros(
                (self.count_padded_clusters(len(array)) - len(array), *array.shape[1:]), array.dtype
            )
            return np.concatenate([array, padding]) if len(padding) else np.asarray(array)

        return jax.tree.map(pad_array, per_cluster)

    def seed_centers(
        self, seeding: Callable[..., jax.Array], key: PRNGKeyArray, count: int
    ) -> Float[np.ndarray, "padded_K D"]:
        """Runs a seeding function for the padded count, and keeps its first `count` centres.

        Args:
            seeding: A function of `spherecluster.seeding`.
            key: A PRNG key.
            count: The number of real clusters.

        Returns:
            The centres, followed by placeholders.
        """
        padded_count = count if seeding is random_orthonormal else self.count_padded_clusters(count)
        return self.pad_clusters(
            np.asarray(seeding(self.rows, key, n_clusters=padded_count))[:count]
        )

    def unpad_rows(self, per_row: Any) -> Any:
        """Removes the padding rows from results.

        Args:
            per_row: A pytree of arrays with one entry for each of `rows`.

        Returns:
            Writable NumPy arrays with one entry for each row of `X`.
        """
        return jax.tree.map(lambda array: np.asarray(array)[: len(self)].copy(), per_row)
