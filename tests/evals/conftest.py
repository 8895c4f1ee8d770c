import pytest

from tests.support.batch import asked
from tests.support.model import say


@pytest.fixture(autouse=True)
def models(project, model):
    """`poor` always says CAT, `judge` always says yes, and any other model shouts the message. A turn costs a cent."""
    prices = '[models."openai-compatible/{}"]\ninput_price = 100\noutput_price = 0\n'
    project.write("flue.config.toml", "".join(map(prices.format, ("scripted", "good", "poor", "judge"))))
    model.script(lambda request: say({"poor": "CAT", "judge": "yes"}.get(request["model"], asked(request).upper())))
