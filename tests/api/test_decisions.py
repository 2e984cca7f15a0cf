"""/v1/decisions, through the openai package."""

import pytest
from openai.types import Decision

from playground.engines.base import DecisionRequest, Question
from playground.sampling.loop import denoise
from tests.support.clients import HI, openai_client, post
from tests.support.oracle import FOLDERS, tiny
from tests.support.servers import MODERNBERT

PATH = "v1/decisions"
YES_OR_NO = {"type": "predicate", "instructions": "Is it kind?"}


def choice(*values, instructions="Which?"):
    return {"type": "choice", "instructions": instructions, "choices": [{"value": value} for value in values]}


def test_trained_weights_answer_several_questions_in_one_pass(trained_server):
    levels = [{"label": label} for label in ("terrible", "okay", "great")]
    questions = [
        choice("sports", "politics", "food", instructions="What is the topic?") | {"name": "topic"},
        {"type": "score", "instructions": "How was it?", "levels": levels},
        YES_OR_NO,
    ]
    meal, match = (
        openai_client(trained_server).decisions.create(model=MODERNBERT, input=text, questions=questions)
        for text in (
            "The pasta was delicious, and I loved the cake.",
            "Our team lost the match 7-0. Awful football.",
        )
    )
    Decision.model_validate(meal.to_dict())
    assert [(one.answers[0].name, one.answers[0].choice) for one in (meal, match)] == [
        ("topic", "food"),
        ("topic", "sports"),
    ]
    assert meal.answers[1].score > match.answers[1].score
    assert meal.answers[1].score == pytest.approx(
        sum(p.value * p.probability for p in meal.answers[1].probabilities)
    )
    assert meal.usage.forward_passes == 1


@pytest.mark.parametrize("folder", FOLDERS)
def test_the_probabilities_are_those_of_an_ordinary_step_on_that_canvas(folder):
    engine = tiny(folder)
    run = engine.begin(
        DecisionRequest(prompt=HI, questions=[Question("Hm?", [("one", None), ("two words", None)])])
    )
    setup = run._setup
    [(_, listed)] = list(engine.frames(run))[-1].delta.alternatives
    sampler = run._make_sampler(setup)
    [mask] = [place for place, cell in enumerate(setup.cells) if cell.state == "noise"]
    sampler.watched = mask, engine._vocabulary_size
    [outcome] = denoise(engine._denoiser, [sampler])
    shares = [
        sum(p for token, p in outcome.candidates if engine.vocabulary.spell(token).strip() == s) for s in "AB"
    ]
    assert [p for _, p in listed] == pytest.approx([share / sum(shares) for share in shares], abs=1e-3)


def test_a_block_causal_model_answers_each_question_alone_and_16_in_a_pass():
    def answers(*texts):
        questions = [Question(text, [("a", None), ("b", None)]) for text in texts]
        last = tiny("sdar").complete(DecisionRequest(prompt=HI, questions=questions)).frames[-1].delta
        return [listed[0][1] for _, listed in last.alternatives], last.forward_passes

    together, passes = answers(*map(str, range(17)))
    assert passes == 2
    assert [together[1], together[16]] == pytest.approx(answers("1")[0] + answers("16")[0], abs=1e-4)


def test_values_keep_their_types_and_a_typed_mask_stays_text(trained_server):
    items = [{"role": "user", "content": [{"type": "input_json", "data": {"a": "[MASK]"}}]}]
    many = [f"option {number}" for number in range(255)]
    questions = [choice(True, "true", instructions="[MASK*3]?"), choice(*many)]
    typed, wide = post(trained_server, PATH, input=items, questions=questions).json()["answers"]
    assert [one["value"] for one in typed["probabilities"]] == [True, "true"]
    assert [one["value"] for one in wide["probabilities"]] == many
    assert sum(one["probability"] for one in wide["probabilities"]) == pytest.approx(1)


@pytest.mark.parametrize(
    ("fields", "param"),
    [
        ({"questions": []}, "questions"),
        ({"questions": [choice("a")]}, "questions"),
        ({"questions": [choice("a", "a")]}, "questions"),
        ({"questions": [YES_OR_NO] * 100}, "questions"),
        ({"questions": [YES_OR_NO | {"instructions": "\ud800"}]}, "questions"),
        ({"questions": [choice(*map(str, range(200)))]}, "questions"),
        ({"input": []}, "input"),
        ({"input": [{"role": "user", "content": [{"type": "input_image", "image_url": "data:,"}]}]}, "input"),
        ({"temperature": 1}, "temperature"),
    ],
)
def test_what_cannot_be_answered_is_refused_by_name(tiny_server, fields, param):
    reply = post(tiny_server, PATH, **{"input": "Hi", "questions": [YES_OR_NO]} | fields)
    assert (reply.status_code, reply.json()["error"]["param"]) == (400, param)
