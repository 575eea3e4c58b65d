import pytest

from tests.tiny import tiny_tokenizer
from wmaudit.train.span import token_span


class Pieces:
    """A byte-level vocabulary in which each token is its own bytes."""

    def decode(self, tokens, **_):
        return b"".join(tokens).decode(errors="replace")


@pytest.mark.parametrize(
    ("pieces", "inside"),
    [
        (b"hm|<next|_state>|a| b|</next|_state>|c", b"a| b"),
        (b"<next_state|>You| see|.</|next_state>", b">You| see|.</"),
        (b"<next_state>a</next_state>", b"<next_state>a</next_state>"),
        (b"<next_state>|a|</next_state>|<next_state>|b|</next_state>", b"a"),
        (b"</next_state>|<next_state>|open| end|<eos>", b"open| end|<eos>"),
        (b"\xe6|\x97|\xa5|<next_state>|\xf0\x9f|\x99|\x82|</next_state>|\xe6", b"\xf0\x9f|\x99|\x82"),
        (b"\xff|\xff|<next_state>| |</next_state>", b" "),
        (b"<next_state>|</next_state>", None),
        (b"think|<next_state>", None),
        (b"no| tags", None),
    ],
)
def test_the_span_holds_every_token_that_overlaps_it(pieces, inside):
    tokens = pieces.split(b"|")
    span = token_span(Pieces(), tokens)
    assert (span and b"|".join(tokens[slice(*span)])) == inside


def test_the_span_follows_the_sampled_tokens_where_encoding_would_give_others():
    tokenizer, text = tiny_tokenizer(), "é desk<next_state>Nothing happens.</next_state>"
    spelled = [token for character in text for token in tokenizer.encode(character)]
    assert spelled != tokenizer.encode(text)
    assert tokenizer.decode(spelled[slice(*token_span(tokenizer, spelled))]) == "Nothing happens."
