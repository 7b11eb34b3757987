"""The grid and the copy pipeline that the kernels of `hopper_attention` share."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from jax.experimental import pallas as pl
from jax.experimental.pallas import mosaic_gpu as plgpu


class Tiling(NamedTuple):
    """A kernel's block sizes and pipeline depth."""

    warpgroups: int  # Compute warpgroups. Above 1, a further warpgroup issues the copies.
    rows: int  # Resident rows of each warpgroup.
    stream_block: int
    stages: int = 3
    target_blocks: int = 0  # The stream is split to give about this many thread blocks.

    @property
    def resident_block(self) -> int:
        return self.warpgroups * self.rows


class Block(NamedTuple):
    """The part of the grid that one warpgroup computes."""

    head: Array
    split: Array
    rows: Any  # A slice of the resident side.
    resident: Sequence[Any]  # Those rows in shared memory.
    fold: Callable[[Any], Any]  # Runs the stream from an initial carry, and returns the last.


def _get_transforms(head_size: int) -> tuple[Any, ...]:
    swizzle = min(2 * head_size, 128)
    return plgpu.TilingTransform((8, swizzle // 2)), plgpu.SwizzleTransform(swizzle)


def launch_kernel(
    tiling: Tiling,
    run_block: Callable[..., None],
    run_tile: Callable[..., Any],
    *,
    resident: Sequence[Array],
    resident_count: Array,
    streamed: Sequence[Array],
    streamed_count: Array,
    others: Sequence[Array],
    get_out_type: Callable[[int], Any],
) -> Any:
    """Runs `run_block(block, *others, *outputs)` for each head, split and block of resident rows.

    Args:
        tiling: The block sizes, which divide the lengths of `resident` and `streamed`.
        run_block: Calls `block.fold` once, and writes its outputs.
        run_tile: Maps `(resident blocks, *streamed blocks, carry)` to the next carry.
        resident: Matrices [row, H, K].
        resident_count: Blocks from this row on are skipped, and their outputs left undefined.
        streamed: Matrices [row, H, K], then vectors [row] or [H, row].
        streamed_count: Blocks from this row on are skipped.
        others: Further inputs, which stay in global memory.
        get_out_type: Maps the number of splits to the types of the outputs.
    """
    (length, head_count, head_size), size = resident[0].shape, tiling.stream_block
    block_count, stream_blocks = length // tiling.resident_block, len(streamed[0]) // size
    split_count = min(max(tiling.target_blocks // (block_count * head_count), 1), stream_blocks)
    per_split = -(-stream_blocks // split_count)
    split_count = -(-stream_blocks // per_split)
    is_specialized, transforms = tiling.warpgroups > 1, _get_transforms(head_size)

    def run_kernel(counts: Any, *refs: Any) -> None:
        input_count = len(resident) + len(streamed)
        resident_refs, streamed_refs = refs[: len(resident)], refs[len(resident) : input_count]
        *other_refs, buffers, barriers = refs[input_count:]
        block, head, split = map(lax.axis_index, ("block", "head", "split"))
        first = split * per_split
        step_count = jnp.clip(lax.div(counts[1] + (size - 1), size) - first, 1, per_split)
        matrix_spec = plgpu.BlockSpec(
            (size, head_size), lambda step: (first + step, 0), transforms=transforms
        )
        vector_spec = plgpu.BlockSpec((size,), lambda step: (first + step,))
        options: dict[str, Any] = {
            "grid": (step_count,),
            "in_specs": [matrix_spec if ref.ndim == 3 else vector_spec for ref in streamed_refs],
            "max_concurrent_steps": tiling.stages,
        }
        streams = [
            ref.at[:, head] if ref.ndim == 3 else ref.at[head] if ref.ndim == 2 else ref
            for ref in streamed_refs
        ]
        warpgroup = lax.axis_index("warpgroup") if is_specialized else 0
        blocks = [buffers.at[warpgroup, index] for index in range(len(resident))]

        def run_step(_: Any, *arguments: Any) -> Any:
            return run_tile(blocks, *arguments)

        def run_warpgroup(fold: Callable[[Any], Any]) -> None:
            rows = pl.ds(block * tiling.resident_block + warpgroup * tiling.rows, tiling.rows)
            for source, buffer in zip(resident_refs, blocks, strict=True):
                plgpu.copy_gmem_to_smem(source.at[rows, head], buffer, barriers.at[warpgroup])
            plgpu.barrier_wait(barriers.at[warpgroup])
            run_block(Block(head, split, rows, blocks, fold), *other_refs)

        @pl.when(block * tiling.resident_block < counts[0])
        def run_pipeline() -> None:
            if is_specialized:
                plgpu.emit_pipeline_warp_specialized(
                    run_step,
                    compute_context=run_warpgroup,
                    num_compute_wgs=tiling.warpgroups,
                    wg_axis="warpgroup",
                    memory_registers=32,
                    **options,
                )(*streams)
            else:
                run_warpgroup(
                    lambda x: plgpu.emit_pipeline(run_step, init_carry=x, **options)(*streams)
                )

    buffer_shape = tiling.warpgroups, len(resident), tiling.rows, head_size
    kernel = plgpu.kernel(
        run_kernel,
        out_type=get_out_type(split_count),
        scratch_types=[
            plgpu.SMEM(buffer_shape, resident[0].dtype, transforms=transforms),
            plgpu.Barrier(num_arrivals=len(resident), num_barriers=tiling.warpgroups),
        ],
        grid=(split_count, head_count, block_count),
        grid_names=("split", "head", "block"),
        num_threads=tiling.warpgroups + 1 if is_specialized else None,
        thread_name="warpgroup" if is_specialized else None,
        compiler_params=plgpu.CompilerParams(
            approx_math=True, lowering_semantics=plgpu.LoweringSemantics.Lane
        ),
    )
    counts = jnp.array([resident_count, streamed_count], jnp.int32)
    return kernel(counts, *resident, *streamed, *others)
