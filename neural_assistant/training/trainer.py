"""Starts or resumes a run, and alternates its steps with dev scores and checkpoints."""

import dataclasses
import os
import time

import jax
import numpy as np
from etils import epath
from jax.experimental import multihost_utils
from jax.sharding import Mesh

from neural_assistant import hardware, sharding
from neural_assistant.config import CORPORA, Config
from neural_assistant.data.corpora import apply_whole_kb, check_contamination, load_corpus
from neural_assistant.dialogue.actions import learn_signatures
from neural_assistant.dialogue.types import Corpus
from neural_assistant.errors import InputError
from neural_assistant.kb.index import extract_schema
from neural_assistant.models.registry import (
    build_codec,
    build_mesh,
    get_model_family,
    get_network_spec,
)
from neural_assistant.nn.fused_attention import select_implementation
from neural_assistant.nn.parameters import Weights
from neural_assistant.process.termination import defer_sigterm
from neural_assistant.runs.arrays import (
    FlatArrays,
    compute_checksum,
    list_mismatches,
    merge_arrays,
    restore_tree,
)
from neural_assistant.runs.run import Run
from neural_assistant.training.background import BackgroundWriter
from neural_assistant.training.log import Log, print_once
from neural_assistant.training.loop import StepLoop
from neural_assistant.training.metrics_window import MetricsWindow, require_finite
from neural_assistant.training.preemption import PreemptionMonitor
from neural_assistant.training.step import Spec, TrainState, get_abstract_state, init_state
from neural_assistant.training.validation import DevResult, Validator, select_dev_dialogues


def train(config: Config, workdir: str | os.PathLike[str], corpus: Corpus | None = None) -> Run:
    """Trains a new run, or resumes the same run. Invalid input is rejected before any write.

    Args:
        config: The run's settings.
        workdir: A new or empty directory, or that of the run to resume.
        corpus: The dialogues and the KB. By default, those that `config` names.

    Returns:
        The finished run.

    Raises:
        SystemExit: SIGTERM arrived, and a checkpoint of the last completed step is saved.
    """
    family = get_model_family(config)
    sharding.make_mesh(config.mesh)  # Validates the mesh before the corpus is read.
    existing = Run.find_resumable(workdir, config)
    source = None if existing and _should_restore(existing) else _open_source(config)
    corpus = corpus or load_corpus(config)
    fitted_config = config.fit_to_kb(len(corpus.kb))
    training_corpus = family.prepare_corpus(apply_whole_kb(corpus, config), config)
    kbs = [*(dialogue.kb for dialogue in corpus.get_split("train") if dialogue.kb), corpus.kb]
    run = Run(
        epath.Path(workdir).expanduser(),
        config,
        corpus.fingerprint,
        learn_signatures(training_corpus.get_split("train")),
        {name: columns for kb in kbs for name, columns in extract_schema(kb).items()},
        source.training_corpora if source else existing.inherited_corpora if existing else (),
        has_private_kb=config.data not in CORPORA or corpus.name != config.data,
        start_checksum=existing.start_checksum if existing else None,
    )
    out_of_memory = (
        f"training with batch_size={config.batch_size} and {len(corpus.kb):,} triples ran out of "
        "device memory; free the device, or use a larger mesh or a smaller batch_size"
    )
    with run.acquire_lock(), hardware.report_out_of_memory(out_of_memory):
        existing = Run.find_resumable(workdir, config)  # Another trainer may have run since.
        if existing and existing.fingerprint != corpus.fingerprint:
            raise InputError(f"{workdir} holds a run on another corpus than {corpus}")
        _train_run(run, source, fitted_config, corpus, training_corpus)
    return Run.open(workdir)


def _open_source(config: Config) -> Run | None:
    """Opens and validates the run that supplies the initial vocabulary and weights."""
    if source := Run.open_source(config):
        check_contamination(config.data, source.training_corpora, config.start_from)
        # Other sizes leave some parameters that match. These change the meaning of them all.
        if (config.width, config.heads) != (source.config.width, source.config.heads):
            raise InputError(
                f"start_from={config.start_from} requires width={source.config.width} and "
                f"heads={source.config.heads}; got {config.width} and {config.heads}"
            )
    return source


def _train_run(
    run: Run, source: Run | None, config: Config, corpus: Corpus, training_corpus: Corpus
) -> None:
    mesh = build_mesh(config, len(corpus.kb))
    device = hardware.get_target_device(mesh)
    dtype = hardware.resolve_product_dtype(config.precision, device)
    select_implementation(config.attention, device, dtype, config.width // config.heads)
    dev_dialogues = select_dev_dialogues(training_corpus.get_split("dev"), config.dev_turns)
    if resumes := _should_restore(run):
        vocabulary = run.vocabulary
    elif source:
        vocabulary = source.vocabulary
    else:
        vocabulary = get_model_family(config).learn_vocabulary(training_corpus, config)
    spec = get_network_spec(config, len(vocabulary))
    start, state = _restore_state(run, spec, mesh) if resumes else (0, init_state(spec, mesh))
    if source and not resumes:
        arrays = source.read_best_arrays()
        run = dataclasses.replace(run, start_checksum=compute_checksum(arrays))
        state = state._replace(weights=_load_matching_weights(arrays, state.weights, config, mesh))
    if start == config.steps:
        print_once(f"{run.path} has finished its {start} steps")
        return

    train_dialogues = training_corpus.get_split("train")
    codec = build_codec(config, vocabulary, corpus.kb, [*train_dialogues, *dev_dialogues])
    loop = StepLoop(spec, mesh, codec, codec.encode_dialogues(train_dialogues))
    validator = Validator(spec, mesh, codec, dev_dialogues, training_corpus.scorer, loop.data)
    loop.compile_steps(state, start)
    elapsed_seconds = run.checkpoints.read_metrics()[start]["seconds"] if start else 0
    _require_same_step(start)  # Also a barrier: no process reads the directory after this.
    if sharding.is_writer():
        run.checkpoints.quarantine_damaged()
        run.write_files(corpus.kb, vocabulary)
    print_once(f"{corpus}: {loop.example_count:,} rows, {len(corpus.kb):,} triples, {config.kb}")
    print_once(f"{'resuming' if start else 'starting'} at step {start} on mesh {dict(mesh.shape)}")
    _run_intervals(run, config, loop, validator, state, start, time.monotonic() - elapsed_seconds)


def _should_restore(run: Run) -> bool:
    """Training starts from step 0 only if no checkpoint exists, or the first is incomplete."""
    latest_step = max(run.checkpoints.list_steps(), default=0)
    return latest_step > run.config.eval_every or bool(run.checkpoints.read_metrics())


def _load_matching_weights(
    arrays: FlatArrays, weights: Weights, config: Config, mesh: Mesh
) -> Weights:
    """Returns `weights` with the `arrays` of the same key and shape, and prints the other keys."""
    for key, cause in list_mismatches(arrays, weights).items():
        print_once(f"start_from: not loading {key}, which {cause}")
    specs = sharding.get_state_specs(weights, mesh, config.shard_weights)
    return sharding.place_arrays(merge_arrays(arrays, weights), mesh, specs)


def _restore_state(run: Run, spec: Spec, mesh: Mesh) -> tuple[int, TrainState]:
    config, abstract = spec.config, get_abstract_state(spec, mesh)._asdict()
    step, stored = run.checkpoints.load_latest(abstract.keys())
    if step > config.steps:
        raise InputError(f"{run.path} is already at step {step}, past steps={config.steps}")
    state = TrainState(
        **{name: restore_tree(stored[name], tree, run.path) for name, tree in abstract.items()}
    )
    return step, sharding.place_arrays(
        state, mesh, sharding.get_state_specs(state, mesh, config.shard_weights)
    )


def _require_same_step(step: int) -> None:
    """A read error in one process would otherwise make it alone resume from an older step."""
    if jax.process_count() > 1 and len(steps := set(multihost_utils.process_allgather(step))) > 1:
        raise InputError(
            f"the processes read different checkpoints (steps {min(steps)} and {max(steps)}); "
            "check that all of them see the same workdir"
        )


def _run_intervals(
    run: Run,
    config: Config,
    loop: StepLoop,
    validator: Validator,
    state: TrainState,
    step: int,
    start_time: float,
) -> None:
    """Trains from `step` until `config.steps` or SIGTERM, with a checkpoint after each interval."""

    def save_checkpoint(
        step: int, dev: DevResult | None, state: TrainState, seconds: float
    ) -> None:
        if dev:
            log.record_metrics(step, "dev", validator.compute_scores(dev))
        run.checkpoints.save_step(step, state._asdict(), dev.loss if dev else None, seconds)

    with defer_sigterm() as is_terminating:
        monitor = PreemptionMonitor(is_terminating)
        with Log(run.path, step, config.steps) as log, BackgroundWriter() as writer:
            while step < config.steps and monitor.stop_step is None:
                stop = min((step // config.eval_every + 1) * config.eval_every, config.steps)
                window = MetricsWindow(config, stop, log, writer)
                state = loop.run_steps(state, step, stop, window.add_metrics, monitor.should_stop)
                step, dev = monitor.stop_step or stop, None
                if step == stop:  # Otherwise dev is skipped, since SIGKILL may follow in seconds.
                    dev = validator.run_model(state.weights)
                    require_finite(step, dev.loss)
                writer.wait_for_jobs()  # So that at most one copy of the state is on the host.
                # The next step donates the state's buffers, which a CPU's NumPy views would share.
                host_state = jax.tree.map(np.array, sharding.fetch_arrays(state))
                writer.submit_job(
                    save_checkpoint, step, dev, host_state, time.monotonic() - start_time
                )
                monitor.poll_processes(step)
        sharding.wait_for_processes("the last checkpoint is written")
        if is_terminating.is_set():
            print_once(f"SIGTERM: saved step {step}; the same command resumes from it")
