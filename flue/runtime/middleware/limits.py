"""The limits on turns and cost. One kind of budget serves a run with its subagents, a nested run and a whole batch."""

from collections.abc import Iterable

from flue._util.gate import Gate
from flue.authoring.render import Limits
from flue.envelope import Usage
from flue.errors import FlueError, option
from flue.interfaces.model import Model, Response
from flue.messages import Tokens
from flue.models.failures import ProviderError
from flue.models.providers import priced
from flue.runtime.run import AgentRun, Middleware, ModelCall, ProceedWithModel, Run


class Budget(Gate, Middleware):
    """So that parallel calls do not overspend, each call under way counts as much as the most expensive so far."""

    def __init__(
        self, limits: Limits, *, whose: str = "the", owner: Run | None = None, spent: Iterable[Usage] = ()
    ) -> None:
        """
        Args:
            whose: The words before "limit" in an error message, such as "the batch's".
            owner: The run that fails when a limit is reached. Without one, only the calling agent's run fails.
            spent: What earlier attempts have used.
        """
        super().__init__()
        self._max_turns = limits.max_turns
        self._max_cost = limits.max_cost
        self._whose = whose
        self._owner = owner
        self._turns = 0
        self._cost = 0.0
        for usage in spent:
            self._turns += usage.turns
            self._cost += usage.cost or 0
        self._has_unknown_cost = False
        self.highest_cost: float | None = None

    @property
    def is_exhausted(self) -> bool:
        """Whether the cost limit allows no further call."""
        return self._cost_problem() is not None

    def prepare(self, agent_run: AgentRun) -> None:
        if not self._max_cost:
            return
        if agent_run.spec.harness:
            message = (
                f"{option('max_cost')} cannot be enforced for a harness, which reports its cost too late; bound it with"
                f" {option('timeout')} or {option('max_turns')}"
            )
            raise FlueError("model_not_found", message)
        if not agent_run.agent.is_workflow:
            for model in agent_run.models():
                self._require_price(agent_run, model)
        if not agent_run.parent and not self._owner:  # a batch's line that cannot start stores nothing
            self._check_cost()

    async def model_call(self, call: ModelCall, proceed: ProceedWithModel) -> Response:
        if self._max_cost:
            self._require_price(call.agent_run, call.model)
        try:
            async with self.passage():
                return await self._call_and_charge(call, proceed)
        except _Exhausted as exhausted:
            raise self._fail(call.agent_run, str(exhausted)) from None

    def count_turn(self, agent_run: AgentRun) -> None:
        """Count a model call, if the limit leaves room for one."""
        if self._max_turns and self._turns >= self._max_turns:
            problem = f"{self._whose} limit of {self._max_turns} turns was reached; raise {option('max_turns')}"
            raise self._fail(agent_run, problem)
        self._turns += 1

    def delay(self) -> float | None:
        if not self._max_cost:
            return 0
        if problem := self._cost_problem():
            raise _Exhausted(problem)
        if self.highest_cost is None:  # the first call runs alone, to learn what one costs
            return None if self.under_way else 0
        return 0 if self._cost + self.under_way * self.highest_cost < self._max_cost else None

    async def _call_and_charge(self, call: ModelCall, proceed: ProceedWithModel) -> Response:
        self.count_turn(call.agent_run)
        try:
            response = await proceed(call)
        except ProviderError as error:
            self._turns -= 1  # a failed attempt is no turn
            self._charge(error.tokens)
            raise
        self._has_unknown_cost |= response.tokens.cost is None
        self._charge(response.tokens)
        return response

    def _charge(self, tokens: Tokens) -> None:
        if tokens.cost is not None:
            self._cost = round(self._cost + tokens.cost, 10)
            self.highest_cost = max(self.highest_cost or 0, tokens.cost)

    def _cost_problem(self) -> str | None:
        max_cost = option("max_cost")
        if self._has_unknown_cost:
            return f"the provider reported no usage, so {self._whose} cost limit cannot be kept; drop {max_cost}"
        if self._max_cost and self._cost >= self._max_cost:
            return f"{self._whose} cost limit of ${self._max_cost:g} was reached (${self._cost:.4f}); raise {max_cost}"
        return None

    def _check_cost(self) -> None:
        if problem := self._cost_problem():
            raise FlueError("limit_exceeded", problem)

    def _fail(self, agent_run: AgentRun, problem: str) -> FlueError:
        if self._owner:
            advice = f"or continue the conversation with {option('id')}"
            return self._owner.fail(FlueError("limit_exceeded", f"{problem}, {advice}"))
        error = FlueError("limit_exceeded", problem)
        is_batch_budget = self in agent_run.run.services.middleware
        return agent_run.run.fail(error) if is_batch_budget else error

    @staticmethod
    def _require_price(agent_run: AgentRun, model: Model) -> None:
        try:
            priced(model)
        except FlueError as error:
            raise agent_run.run.fail(error) from None


class _Exhausted(Exception):
    """The cost limit has been reached. The text says so to the user."""


def count_turn(agent_run: AgentRun) -> None:
    """Count a turn that does not pass through the budgets: one of a harness, or one that a hook has answered."""
    agent_run.run.raise_if_failed()
    for middleware in agent_run.inner_middleware:
        if isinstance(middleware, Budget):
            middleware.count_turn(agent_run)
