from tests.durability.conftest import store  # noqa: F401  (fixture)
from tests.history.conftest import stored  # noqa: F401  (fixture)
