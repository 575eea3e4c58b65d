from random import Random

from wmaudit.models.loading import encode_prompts
from wmaudit.pretrain.settings import PretrainSettings
from wmaudit.pretrain.tokenizer import train_tokenizer
from wmaudit.pretrain.transcripts import IGNORED, example, transcript
from wmaudit.prompts.templates import Prompts, PromptSettings
from wmaudit.records import Episode, Step

STEPS = [
    Step(action="go to desk 1", observation="You arrive at desk 1. On the desk 1, you see a pen 2."),
    Step(action="open desk 1", observation="Nothing happens.", failed=True),
]
EPISODE = Episode(
    task_id="t", sample=0, split="", cluster="", task_type="", success=False, score=0, turns=2, done_reason="lost",
    goal="find a pen.", first_observation="You see a desk 1.", steps=STEPS,
)  # fmt: skip
TOKENIZER = train_tokenizer([transcript(EPISODE)] * 20, [step.action for step in STEPS], 400)


def made(**shares):
    return example(EPISODE, TOKENIZER, PretrainSettings(**shares), Random(0))


def learned(item):
    return TOKENIZER.decode([label for label in item.labels if label != IGNORED])


def test_the_tokenizer_loses_nothing_and_keeps_names_whole():
    text = "Ünseen ☃\n  text, <action>open desk 12</action>"
    assert TOKENIZER.decode(TOKENIZER.encode(text)) == text
    pieces = [TOKENIZER.decode([token]) for token in TOKENIZER.encode("You arrive at desk 1. On the desk 1")]
    assert pieces == ["You arrive at", " desk", " 1", ". On the", " desk", " 1"]


def test_loss_skips_failed_actions_and_unchosen_observations():
    assert learned(made(observation_share=0)) == "<action>go to desk 1</action><next_state><action><next_state>"
    assert learned(made(observation_share=1, note_share=1)).endswith(
        "<action><next_state>Nothing happens.</next_state>"
    )


def test_the_audits_prompts_are_prefixes_of_what_was_trained_on():
    prompts = Prompts(PromptSettings(style="compact"))
    asked = prompts.predict(
        world="", goal=EPISODE.goal, history=[], observation="You see a desk 1.", action="go to desk 1"
    )
    student, teacher = encode_prompts(TOKENIZER, [asked, prompts.teach(asked, STEPS[0].observation)])
    assert made(observation_share=0).tokens[: len(student)] == student
    assert made(observation_share=1, note_share=1).tokens[: len(teacher)] == teacher
