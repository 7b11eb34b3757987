"""The subword vocabulary, and the encoding of histories and outputs as tokens."""

import collections
import io
import itertools
import re
import textwrap
from collections.abc import Iterable, Iterator, Sequence

import sentencepiece

from neural_assistant.dialogue.types import Action, Output

# Control tokens. No text encodes to one, so a message cannot inject a turn or an action.
PAD, UNKNOWN, START, END, USER, SYSTEM, ACTION, ARGUMENT, VALUE, RESPONSE = range(10)
_CONTROL_NAMES = ["<user>", "<system>", "<action>", "<argument>", "<value>", "<response>"]

# Subwords are learned inside these units. A time, price or code can then be one token, and is
# the same token whatever punctuation follows it, which copying depends on.
_UNIT = re.compile(r"\w+(?:[-:.']\w+)*|\S")
_ANCHOR = "\ue000"  # A private-use character, which no subword contains.

_NORMALIZATION_RULE = "nmt_nfkc_cf"
_MAX_SENTENCE_BYTES = 4192  # SentencePiece skips longer sentences.


class Vocabulary:
    """A lower-casing byte-pair vocabulary. Unseen characters are encoded as bytes."""

    def __init__(self, model: bytes) -> None:
        """Loads a vocabulary.

        Args:
            model: A serialised SentencePiece model.
        """
        self.model = model
        self._processor = sentencepiece.SentencePieceProcessor()
        self._processor.LoadFromSerializedProto(model)
        self._anchor_token_count = len(self.encode_text(_ANCHOR))

    @classmethod
    def learn_subwords(
        cls, texts: Iterable[str], size: int, controls: Sequence[str] = ()
    ) -> "Vocabulary":
        """Trains a vocabulary.

        Args:
            texts: The training text.
            size: The maximum number of tokens. A small corpus gives fewer.
            controls: Names of extra control tokens, whose ids follow `RESPONSE`.

        Returns:
            The vocabulary.
        """
        # The control tokens, the 256 bytes and the word boundary always take a token each.
        max_characters = size - (RESPONSE + 1 + len(controls) + 256 + 1)
        sentences = _drop_rare_characters(list(_split_sentences(texts)), max_characters)
        model = io.BytesIO()
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(sentences or ["."]),  # The trainer rejects empty input.
            model_writer=model,
            model_type="bpe",
            vocab_size=size,
            hard_vocab_limit=False,
            byte_fallback=True,
            character_coverage=0.99999,
            normalization_rule_name=_NORMALIZATION_RULE,
            split_by_unicode_script=False,
            split_by_number=False,
            pad_id=PAD,
            unk_id=UNKNOWN,
            bos_id=START,
            eos_id=END,
            control_symbols=[*_CONTROL_NAMES, *controls],
            minloglevel=2,
        )
        return cls(model.getvalue())

    def __len__(self) -> int:
        return len(self._processor)

    def encode_text(self, text: str, joined: bool = False) -> list[int]:
        """Encodes text as subwords.

        Args:
            text: Any text.
            joined: Whether `text` continues earlier text, and so has no initial word boundary.

        Returns:
            Token ids, none of which is a control token.
        """
        if joined:
            return self.encode_text(_ANCHOR + text)[self._anchor_token_count :]
        return self._processor.encode(_sanitize_text(text))

    def decode_tokens(self, tokens: Iterable[int]) -> str:
        """Decodes subwords, skipping this module's control tokens.

        Args:
            tokens: Token ids.

        Returns:
            Lower-case text.
        """
        return self._processor.decode([int(token) for token in tokens if token > RESPONSE]).strip()

    def get_piece(self, token: int) -> str:
        """Looks up one token.

        Args:
            token: A token id.

        Returns:
            The subword without its boundary marker, or a control token's name.
        """
        return self._processor.id_to_piece(token).replace("\N{LOWER ONE EIGHTH BLOCK}", "")

    def encode_message(self, text: str, index: int) -> list[int]:
        """Encodes one message of a history.

        Args:
            text: The message.
            index: Its index in the history. Even indices are the user's.

        Returns:
            The speaker's delimiter, then the subwords.
        """
        return [SYSTEM if index % 2 else USER, *self.encode_text(text)]

    def encode_output(self, output: Output) -> list[int]:
        """Encodes a target sequence.

        Args:
            output: The actions and the response.

        Returns:
            The actions' tokens, then the response's, then `END`.
        """
        tokens = []
        for name, arguments in output.actions:
            tokens += [ACTION, *self.encode_text(name)]
            for slot, value in arguments.items():
                tokens += [ARGUMENT, *self.encode_text(slot), VALUE, *self.encode_text(value)]
        return [*tokens, RESPONSE, *self.encode_text(output.response), END]

    def decode_output(self, tokens: Sequence[int]) -> Output:
        """Parses a generated sequence, dropping misplaced or incomplete parts.

        Args:
            tokens: Token ids. Those after `END` are ignored.

        Returns:
            The actions and the response.
        """
        generated = list(itertools.takewhile(lambda token: token != END, tokens))
        response_start = generated.index(RESPONSE) if RESPONSE in generated else len(generated)
        actions = []
        for action in _split_tokens(generated[:response_start], ACTION)[1:]:
            name, *arguments = _split_tokens(action, ARGUMENT)
            pairs = [
                [self.decode_tokens(part) for part in _split_tokens(argument, VALUE)]
                for argument in arguments
            ]
            valid_arguments = {pair[0]: pair[1] for pair in pairs if len(pair) == 2 and all(pair)}
            if name:
                actions.append(Action(self.decode_tokens(name), valid_arguments))
        return Output(tuple(actions), self.decode_tokens(generated[response_start:]))


def _split_sentences(texts: Iterable[str]) -> Iterator[str]:
    """Yields the texts with spaces between units, in chunks that SentencePiece accepts."""
    chunk_length = _MAX_SENTENCE_BYTES // 4  # A character takes up to 4 bytes.
    for text in texts:
        sentence = " ".join(_UNIT.findall(_sanitize_text(text)))
        if len(sentence.encode()) > _MAX_SENTENCE_BYTES:
            yield from textwrap.wrap(sentence, chunk_length)
        elif sentence:
            yield sentence


def _drop_rare_characters(sentences: list[str], max_characters: int) -> list[str]:
    """Removes the rarest characters if the alphabet is too large; they then encode as bytes.

    SentencePiece needs a token for each character, and its `character_coverage` stops at 0.98.
    """
    normalizer = sentencepiece.SentencePieceNormalizer(rule_name=_NORMALIZATION_RULE)
    normalized = [s.lower() if s.isascii() else normalizer.normalize(s) for s in sentences]
    characters = "".join(normalized).replace(" ", "")
    if len(set(characters)) <= max_characters:
        return sentences
    ranked = [character for character, _ in collections.Counter(characters).most_common()]
    kept_count = max_characters * 7 // 8  # The remaining tokens are for merges.
    rare_to_space = dict.fromkeys(map(ord, ranked[kept_count:]), " ")
    return [sentence.translate(rare_to_space) for sentence in normalized]


def _split_tokens(tokens: Sequence[int], delimiter: int) -> list[list[int]]:
    parts: list[list[int]] = [[]]
    for token in tokens:
        if token == delimiter:
            parts.append([])
        else:
            parts[-1].append(token)
    return parts


def _sanitize_text(text: str) -> str:
    """Straightens curly apostrophes, as in the corpora, and replaces lone surrogates."""
    return text.replace("\N{RIGHT SINGLE QUOTATION MARK}", "'").encode(errors="replace").decode()
