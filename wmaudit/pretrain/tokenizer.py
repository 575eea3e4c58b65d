"""A lossless tokenizer that makes transcripts short.

Every word that occurs in an action is one token, so that the model can copy it. The stock phrases between such words
are merged by byte-level BPE, across spaces.
"""

import re
from collections import Counter
from collections.abc import Iterable

from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, pre_tokenizers, trainers
from transformers import PreTrainedTokenizerFast

from wmaudit.prompts.tags import ACTION_CLOSE, ACTION_OPEN, PREDICTION_CLOSE, PREDICTION_OPEN

BOS, EOS = "<s>", "</s>"
TAGS = ACTION_OPEN, ACTION_CLOSE, PREDICTION_OPEN, PREDICTION_CLOSE, "<note>", "</note>"
MAX_WORDS = 1000
# A rarer phrase is a particular list of things, which the model should spell out.
MIN_PHRASE_COUNT = 10


def train_tokenizer(texts: Iterable[str], actions: Iterable[str], vocabulary: int) -> PreTrainedTokenizerFast:
    counts = Counter(word for action in actions for word in re.findall(r"[^\W\d]+", action))
    words = sorted(word for word, _ in counts.most_common(MAX_WORDS))
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
        [
            pre_tokenizers.Split(Regex(rf" ?\b(?:{'|'.join([*words, '[0-9]+'])})\b|\n|{'|'.join(TAGS)}"), "isolated"),
            pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False),
        ]
    )
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=vocabulary,
        min_frequency=MIN_PHRASE_COUNT,
        special_tokens=[BOS, EOS],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    tokenizer.train_from_iterator(texts, trainer)
    tokenizer.add_tokens([AddedToken(tag, normalized=False) for tag in TAGS])
    return PreTrainedTokenizerFast(
        tokenizer_object=tokenizer,
        bos_token=BOS,
        eos_token=EOS,
        pad_token=EOS,
        chat_template="{{ bos_token }}{% for message in messages %}{{ message['content'] }}{% endfor %}",
    )
