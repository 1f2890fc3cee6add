import pytest

from tests.config.documents import load, one_model, only_error


def priced(model, **pricing):
    return one_model({"provider": "openai"}, provider_model_id=model, pricing=pricing)


@pytest.mark.parametrize(
    ("written", "lost"), [("prompt_per_1m", "completion_per_1m"), ("completion_per_1m", "prompt_per_1m")]
)
def test_half_of_a_price_in_another_currency_is_an_error(written, lost):
    problem = only_error(priced("gpt-4o", currency="EUR", **{written: 2}))
    assert problem.key.endswith("pricing")
    assert problem.message.startswith(f"{lost} would be 0")
    assert f"{lost} in EUR" in problem.remedy


@pytest.mark.parametrize(
    ("model", "pricing", "output_price"),
    [
        ("gpt-4o", {}, 10),
        ("gpt-4o", {"currency": "EUR", "completion_per_1m": 0}, 0),
        ("text-embedding-3-small", {"currency": "EUR"}, 0),
    ],
)
def test_an_input_price_is_enough_where_no_output_price_is_lost(model, pricing, output_price):
    spec = load(priced(model, prompt_per_1m=2, **pricing)).models["m"]
    assert spec.pricing.describe()["completion_per_1m"] == output_price
