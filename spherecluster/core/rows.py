"""Dense and sparse unit vectors on devices, behind the three products that clustering needs.

The methods operate on one device's rows, and are called inside `sharding.jit_over_rows`.
"""

import abc
import dataclasses
from collections.abc import Callable
from typing import TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.sharding import Mesh
from jax.typing import ArrayLike
from jaxtyping import Float, Int

from spherecluster.core import blocks
from spherecluster.core.blocks import take_clipped
from spherecluster.core.precision import AnyArray, Target, matmul

T = TypeVar("T")

CHUNK_SIZE = 16  # Sparse rows are read this many entries at a time.
_SIMD_LANES = 8


@dataclasses.dataclass(frozen=True)
class Rows(abc.ABC):
    """Weighted unit vectors, sharded over a mesh. Padding and all-zero rows have weight 0."""

    values: Array
    weights: Float[Array, " N"]
    dim: int = dataclasses.field(metadata={"static": True})
    mesh: Mesh = dataclasses.field(metadata={"static": True})
    target: Target = dataclasses.field(metadata={"static": True})

    def __len__(self) -> int:
        return len(self.weights)

    @property
    def dtype(self) -> np.dtype:
        return self.values.dtype

    def get_block_size(self, n_clusters: int) -> int:
        """Chooses a block size that fits a CPU's cache, or that saturates an accelerator.

        Args:
            n_clusters: The number of scores for each row.

        Returns:
            The number of rows in a block.
        """
        scale = 1 if self.target == "cpu" else 32
        max_rows = 2**22 // (n_clusters + self._workspace_per_row)
        # A partial block costs as much as a full one, so a block is a small fraction of the rows.
        # Larger blocks also exceed malloc's mmap threshold, and then every call has page faults.
        block_size = min(max_rows, max(len(self) // 24, 2048), 4096)
        return min(len(self), scale * max(block_size // 256, 1) * 256)

    def normalize_centers(self, centers: Float[AnyArray, "K D"]) -> Float[Array, "K D"]:
        """Checks the shape of centres, and normalises them.

        Args:
            centers: Vectors of any length.

        Returns:
            Unit vectors in the rows' dtype. All-zero centres stay zero.
        """
        if centers.ndim != 2 or centers.shape[1] != self.dim:
            raise ValueError(
                f"centers has shape {centers.shape}; expected (n_clusters, {self.dim})."
            )
        centers = jnp.asarray(centers, self.dtype)
        return normalize_vectors(centers, centers)[0]

    @property
    @abc.abstractmethod
    def _workspace_per_row(self) -> int:
        """The number of array elements that one row adds to a block's working memory."""

    @abc.abstractmethod
    def build_scorer(
        self, centers: Float[AnyArray, "K D"]
    ) -> Callable[[Int[Array, " B"]], Float[Array, "K B"]]:
        """Prepares the product of centres and blocks of rows.

        Args:
            centers: Unit vectors.

        Returns:
            A function from row indices to their cosines with each centre.
        """

    def find_nearest(
        self, centers: Float[Array, "K D"], subset: Int[Array, " B"] | None = None
    ) -> tuple[Int[Array, " B"], Float[Array, " B"]]:
        """Finds the nearest centre to each row.

        Args:
            centers: Unit vectors. All-zero ones are ignored.
            subset: The indices of the rows to assign, or None for all rows.

        Returns:
            The index of each row's nearest centre, and the cosine to it.
        """
        score_block, is_present = self.build_scorer(centers), centers.any(1, keepdims=True)

        def find_in_block(index: Array) -> tuple[Array, Array]:
            index = index if subset is None else take_clipped(subset, index)
            return blocks.find_column_max(jnp.where(is_present, score_block(index), -2))

        count = len(self if subset is None else subset)
        return blocks.map_blocks(
            find_in_block, count, min(count, self.get_block_size(len(centers)))
        )

    @abc.abstractmethod
    def add_by_label(
        self,
        sums: Float[Array, "K D"],
        index: Int[Array, " B"],
        labels: Int[Array, "M B"],
        amounts: Float[Array, "M B"],
    ) -> Float[Array, "K D"]:
        """Adds `amounts[m, b]` times row `index[b]` to `sums[labels[m, b]]`.

        Args:
            sums: The clusters' sums.
            index: A block of row indices.
            labels: M clusters for each row.
            amounts: The row's coefficient in each of those clusters.

        Returns:
            The updated sums.
        """

    @abc.abstractmethod
    def add_to_all_clusters(
        self, sums: Float[Array, "D K"], index: Int[Array, " B"], amounts: Float[Array, "K B"]
    ) -> Float[Array, "D K"]:
        """Adds `amounts[k, b]` times row `index[b]` to `sums[:, k]`.

        Args:
            sums: The clusters' sums, transposed.
            index: A block of row indices.
            amounts: Each row's coefficient in each cluster.

        Returns:
            The updated sums.
        """


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class DenseRows(Rows):
    """`values` is [N, D]."""

    @property
    def _workspace_per_row(self) -> int:
        return self.dim

    def build_scorer(self, centers: AnyArray) -> Callable[[Array], Array]:
        return lambda index: matmul(centers, take_clipped(self.values, index).T)

    def add_by_label(self, sums: Array, index: Array, labels: Array, amounts: Array) -> Array:
        updates = amounts[..., None].astype(sums.dtype) * take_clipped(self.values, index)
        return _scatter_add(sums, labels, updates)

    def add_to_all_clusters(self, sums: Array, index: Array, amounts: Array) -> Array:
        return sums + matmul(amounts, take_clipped(self.values, index)).T


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class SparseRows(Rows):
    """CSR arrays. `values` and `columns` end with at least CHUNK_SIZE padding entries."""

    columns: Int[Array, " entries"]
    starts: Int[Array, " N+1"]

    @property
    def _workspace_per_row(self) -> int:
        return 256 * CHUNK_SIZE

    def build_scorer(self, centers: AnyArray) -> Callable[[Array], Array]:
        table = jnp.pad(centers, ((0, -len(centers) % _SIMD_LANES), (0, 0))).T

        def add_dots(owners: Array, columns: Array, values: Array, cosines: Array) -> Array:
            # Written as one sum, the gathers and products fuse into a single vectorised loop.
            dots = sum(
                values[:, [j]] * take_clipped(table, columns[:, j]) for j in range(CHUNK_SIZE)
            )
            return _scatter_add(cosines, owners, jnp.asarray(dots))

        def compute_cosines(index: Array) -> Array:
            zeros = jnp.zeros((len(index), table.shape[1]), self.dtype)
            return self._fold_chunks(add_dots, zeros, index).T[: len(centers)]

        return compute_cosines

    def add_by_label(self, sums: Array, index: Array, labels: Array, amounts: Array) -> Array:
        def add_chunks(owners: Array, columns: Array, values: Array, sums: Array) -> Array:
            updates = take_clipped(amounts.T, owners).T[..., None].astype(sums.dtype) * values
            return _scatter_add(
                sums, (take_clipped(labels.T, owners).T[..., None], columns), updates
            )

        return self._fold_chunks(add_chunks, sums, index)

    def add_to_all_clusters(self, sums: Array, index: Array, amounts: Array) -> Array:
        row_amounts = amounts.T.astype(sums.dtype)

        def add_chunks(owners: Array, columns: Array, values: Array, sums: Array) -> Array:
            return _scatter_add(
                sums, columns, values[..., None] * take_clipped(row_amounts, owners)[:, None]
            )

        return self._fold_chunks(add_chunks, sums, index)

    def _fold_chunks(
        self, step: Callable[[Array, Array, Array, T], T], state: T, index: Array
    ) -> T:
        """Folds `step(owners, columns, values, state)` over the entries of the rows at `index`.

        Rows are split into chunks of CHUNK_SIZE entries, so the work is proportional to the number
        of entries. `columns` and `values` are [B, CHUNK_SIZE], and `owners` [B] is the position in
        `index` of each chunk's row.
        """
        block_size = len(index)
        start, stop = take_clipped(self.starts, index), take_clipped(self.starts, index + 1)
        chunk_counts = (stop - start + CHUNK_SIZE - 1) // CHUNK_SIZE
        chunk_ends = blocks.compute_prefix_sum(chunk_counts)
        origins = start - (chunk_ends - chunk_counts) * CHUNK_SIZE

        def run_tile(tile: Array, state: T) -> T:
            first_chunk = tile * block_size
            end_counts = _scatter_add(
                jnp.zeros(block_size, jnp.int32),
                jnp.maximum(chunk_ends - first_chunk, 0),
                jnp.int32(1),
            )
            owners = blocks.compute_prefix_sum(end_counts)
            offset = (
                take_clipped(origins, owners)
                + (first_chunk + jnp.arange(block_size, dtype=jnp.int32)) * CHUNK_SIZE
            )
            is_entry = (
                jnp.arange(CHUNK_SIZE, dtype=jnp.int32)
                < (take_clipped(stop, owners) - offset)[:, None]
            )
            values = jnp.where(is_entry, _slice_chunks(self.values, offset), 0)
            return step(owners, _slice_chunks(self.columns, offset), values, state)

        return jax.lax.fori_loop(
            jnp.int32(0), (chunk_ends[-1] + block_size - 1) // block_size, run_tile, state
        )


def _scatter_add(array: Array, index: Array | tuple[Array, Array], updates: Array) -> Array:
    return array.at[index].add(updates, mode="drop", wrap_negative_indices=False)


def _slice_chunks(array: Array, offsets: Array) -> Array:
    return jax.vmap(
        lambda offset: jax.lax.dynamic_slice_in_dim(
            array, offset, CHUNK_SIZE, allow_negative_indices=False
        )
    )(offsets)


def normalize_vectors(
    vectors: Float[Array, "K D"], fallback: Float[AnyArray, "K D"], is_usable: ArrayLike = True
) -> tuple[Float[Array, "K D"], Float[Array, " K"]]:
    """Splits vectors into directions and lengths.

    Args:
        vectors: The vectors.
        fallback: The directions of vectors that are zero or unusable. It sets the result's dtype.
        is_usable: A mask over the vectors.

    Returns:
        The unit vectors, and the lengths, which are 0 where `fallback` is used.
    """
    lengths = jnp.where(is_usable, jnp.sqrt(jnp.square(vectors).sum(1)), 0)
    directions = (vectors * (1 / lengths)[:, None]).astype(fallback.dtype)
    return jnp.where(lengths[:, None] > 0, directions, fallback), lengths
