"""An end-to-end demonstration on synthetic data."""

import contextlib
import tempfile

from neural_assistant.cli.chat import print_replies
from neural_assistant.config import Config
from neural_assistant.evaluation import evaluate
from neural_assistant.inference.assistant import Assistant
from neural_assistant.town.generator import dialogues
from neural_assistant.training.trainer import train

_METRICS = ("bleu", "action_f1", "entity_f1", "lookup_f1", "invented_percent")
_MESSAGES = (
    "Hi, can you recommend an Italian restaurant in the north?",
    "What is their phone number?",
    "Please book a table for 4 on Friday at 19:30.",
    "Yes, please.",
    "Thank you, goodbye.",
)


def run_demo(workdir: str | None = None, steps: int = 800) -> None:
    """Trains a small model, evaluates it, and prints a scripted conversation.

    Args:
        workdir: Where to save the run. With None, it is deleted at the end.
        steps: The number of training steps.
    """
    config = Config.from_preset(
        "grounded",
        data="town",
        vocab_size=1024,
        width=64,
        feed_forward=192,
        encoder_layers=2,
        decoder_layers=1,
        dropout=0.0,
        max_history=128,
        max_target=48,
        learning_rate=0.01,
        warmup_steps=30,
        steps=steps,
        eval_every=steps,
        samples=1,
    )
    corpus = dialogues.generate_corpus()
    print("The town and its dialogues are SYNTHETIC, made from templates. The scores below show")
    print("that the system works, and say nothing about real dialogues.\n", flush=True)
    with contextlib.nullcontext(workdir) if workdir else tempfile.TemporaryDirectory() as directory:
        run = train(config, directory, corpus)
        result, _ = evaluate(run, corpus, "test")
        print(
            f"\nOn {result['turns']} held-out synthetic turns, with all {len(corpus.kb)} triples:"
        )
        print(*(f"  {name:17}{result[name]:6.1f}" for name in _METRICS), "", sep="\n")
        print_replies(Assistant(run), _MESSAGES, echo=True)
    if workdir:
        print(f"\nTo talk to this model:\n  neural-assistant chat --workdir={workdir}")
    print("\nTo train on real MultiWOZ, with all 28,483 triples (downloads 21 MB):")
    print("  neural-assistant train --data=multiwoz --workdir=runs/grounded")
