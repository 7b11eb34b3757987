"""A Pallas Mosaic GPU kernel for Hopper that ranks centres without storing their scores.

Each thread block multiplies a tile of rows by successive tiles of centres, and keeps the three
largest scores of each row in registers. A score carries its centre's index in its lowest mantissa
bits, so the ranking needs only minima and maxima.
"""

import itertools
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float, Int

MAX_CLUSTERS = 2**14  # More would leave too few mantissa bits for the score.
MAX_DIM = 512  # One tile of rows and two of centres must fit in shared memory.

_GROUP = 8  # Columns of the accumulator's register tile; they are ranked independently.
_SWIZZLE_ELEMENTS = 64
_STAGES = 2
_LOWEST = -4.0  # Below every cosine.


def get_index_bits(n_clusters: int) -> int:
    """Sizes the index that the kernel stores in each score.

    Args:
        n_clusters: The number of centres.

    Returns:
        The number of low mantissa bits of each float32 score that are overwritten.
    """
    return ((n_clusters + -n_clusters % 128) // _GROUP - 1).bit_length()


def _choose_tiles(dim: int) -> tuple[int, int]:
    """Returns the rows and the centres in a tile. Up to dim=256, two blocks fit on one SM."""
    return (128, 128) if dim <= 128 else (64, 64)


def _pad_matrix(matrix: Array, tile_rows: int) -> Array:
    row_count, dim = matrix.shape
    return jnp.pad(matrix, ((0, -row_count % tile_rows), (0, -dim % _SWIZZLE_ELEMENTS)))


def _insert_score(ranked: tuple[Array, ...], score: Array) -> tuple[Array, ...]:
    """Inserts `score` into arrays in descending order, elementwise, and drops the smallest."""
    merged = []
    for entry in ranked:
        merged.append(jnp.maximum(entry, score))
        score = jnp.minimum(entry, score)
    return tuple(merged)


def rank_centers(
    values: Float[Array, "N D"], centers: Float[Array, "K D"]
) -> tuple[list[Int[Array, " N"]], list[Float[Array, " N"]]]:
    """Ranks the centres for each row.

    Args:
        values: float16 rows.
        centers: float16 centres. They are padded with zeros, so a score of 0 may have an index of K
            or more.

    Returns:
        The indices of each row's two best centres, and its three best scores.
    """
    from jax.experimental import pallas as pl
    from jax.experimental.pallas import mosaic_gpu as plgpu

    row_count, index_mask = len(values), 2 ** get_index_bits(len(centers)) - 1
    tile_rows, tile_centers = _choose_tiles(values.shape[1])
    values, centers = _pad_matrix(values, tile_rows), _pad_matrix(centers, tile_centers)
    dim, shape = values.shape[1], (tile_rows, _GROUP)
    transforms = plgpu.TilingTransform((8, _SWIZZLE_ELEMENTS)), plgpu.SwizzleTransform(128)

    def run_block(values_ref: Any, centers_ref: Any, *refs: Any) -> None:
        *output_refs, values_smem, barrier = refs
        block = pl.ds(lax.axis_index("block") * tile_rows, tile_rows)
        plgpu.copy_gmem_to_smem(values_ref.at[block], values_smem, barrier)

        def rank_tile(step: Any, centers_smem: Any, ranked: Any) -> Any:
            def multiply_tiles(accumulator: Any) -> Array:
                plgpu.wgmma(accumulator, values_smem, centers_smem.transpose((1, 0)))
                return accumulator[...]

            # Waiting here lets the copy of the rows overlap that of the first centres.
            pl.when(step[0] == 0)(lambda: plgpu.barrier_wait(barrier))
            scores = pl.run_scoped(
                multiply_tiles, plgpu.ACC((tile_rows, tile_centers), jnp.float32)
            )
            for start in range(0, tile_centers, _GROUP):
                group = step[0] * (tile_centers // _GROUP) + start // _GROUP
                bits = lax.bitcast_convert_type(scores[:, start : start + _GROUP], jnp.int32)
                tagged = lax.bitcast_convert_type(bits & ~index_mask | group, jnp.float32)
                ranked = _insert_score(ranked, tagged)
            return ranked

        lowest = plgpu.layout_cast(jnp.full(shape, _LOWEST, jnp.float32), plgpu.Layout.WGMMA)
        ranked = plgpu.emit_pipeline(
            rank_tile,
            grid=(len(centers) // tile_centers,),
            in_specs=[
                plgpu.BlockSpec((tile_centers, dim), lambda i: (i, 0), transforms=transforms)
            ],
            max_concurrent_steps=_STAGES,
            init_carry=(lowest,) * 3,
        )(centers_ref)

        columns = plgpu.broadcasted_iota(jnp.int32, shape, 1, layout=plgpu.Layout.WGMMA)
        for label_ref, score_ref in zip(output_refs[:2], output_refs[2:], strict=False):
            best = ranked[0].max(1)
            is_best = ranked[0] == lax.broadcast_in_dim(best, shape, [0])
            column = jnp.where(is_best, columns, _GROUP - 1).min(1)
            group = lax.bitcast_convert_type(best, jnp.int32) & index_mask
            label_ref[block], score_ref[block] = group * _GROUP + column, best
            popped = columns == lax.broadcast_in_dim(column, shape, [0])
            ranked = [jnp.where(popped, low, high) for high, low in itertools.pairwise(ranked)]
        output_refs[-1][block] = ranked[0].max(1)

    with jax.enable_x64(False):
        outputs = plgpu.kernel(
            run_block,
            out_type=[
                jax.ShapeDtypeStruct((len(values),), dtype)
                for dtype in 2 * [jnp.int32] + 3 * [jnp.float32]
            ],
            scratch_types=[
                plgpu.SMEM((tile_rows, dim), values.dtype, transforms=transforms),
                plgpu.Barrier(),
            ],
            grid=(len(values) // tile_rows,),
            grid_names=("block",),
            compiler_params=plgpu.CompilerParams(lowering_semantics=plgpu.LoweringSemantics.Lane),
        )(values, centers)
    outputs = [output[:row_count] for output in outputs]
    return outputs[:2], outputs[2:]
