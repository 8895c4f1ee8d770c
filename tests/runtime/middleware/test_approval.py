"""Approval that outlives the process."""

import asyncio

import pytest

import flue
from flue.testing import call
from tests.support import model as http
from tests.support.command import finish
from tests.support.library import failure, tool_results, using

REFUNDS = """
    @tool(approval=lambda amount: amount > 100)
    def refund(amount: int) -> str:
        time.sleep(0.1)
        print(amount, file=open("paid", "a"))
        return f"paid {amount}"
    @agent
    def refunds():
        use_tool(refund)
"""


@pytest.fixture
def paid():
    return []


@pytest.fixture
def refund(paid):
    @flue.tool(approval=lambda amount: amount > 100)
    def refund(amount: int, note: str = "") -> str:
        paid.append(amount)
        return f"paid {amount}"

    return refund


def pending(agent, message="go", **keywords):
    error = failure(agent, message, id="c", **keywords)
    assert error.type == "approval_unavailable", error
    return error.result.pending


def amounts(calls):
    return [waiting.arguments["amount"] for waiting in calls]


def test_a_later_process_approves_without_a_second_model_call(project, model, db):
    project.agent(REFUNDS)
    model.script(http.call(("refund", {"amount": 500}), id="call_1"), http.say("Paid."))
    run = project.run("--id", "c", "--db", db)
    assert run.envelope["pending"] == [{"callId": "call_1", "tool": "refund", "arguments": {"amount": 500}}]
    assert [row["id"] for row in project.flue("list", "--outcome", "waiting", "--json", "--db", db).json] == ["c"]
    assert project.flue("run", "agent.py", "--id", "c", "--approve", "call_1", "--json", "--db", db).reply == "Paid."
    assert (model.said("tool"), len(model.requests)) == (["paid 500"], 2)


def test_two_people_approve_once_and_not_the_next_call(project, model, db):
    project.agent(REFUNDS)
    model.script(http.call(("refund", {"amount": 500})), http.call(("refund", {"amount": 600})), http.say("Paid."))
    (waiting,) = project.run("--id", "c", "--db", db).envelope["pending"]
    command = ("run", "agent.py", "--id", "c", "--approve", waiting["callId"], "--json", "--db", db)
    runs = [finish(process) for process in [project.start(*command) for _ in range(2)]]
    assert sorted(run.envelope["error"]["type"] for run in runs) == ["approval_unavailable", "invalid_request"]
    assert (project.root / "paid").read_text() == "500\n"


def test_all_means_what_was_pending_when_the_command_started(script, refund, paid):
    agent = using(refund)
    script.add(call("refund", amount=500), call("refund", amount=600))
    pending(agent)

    async def both():
        return await asyncio.gather(
            *[flue.arun(agent, id="c", approve="all") for _ in range(2)], return_exceptions=True
        )

    assert sorted(error.type for error in asyncio.run(both())) == ["approval_unavailable", "invalid_request"]
    assert paid == [500]


def test_calls_behind_a_pending_one_wait_their_turn(script, refund, paid):
    agent = using(refund)
    script.add([call("refund", amount=amount) for amount in (1, 500, 2, 600)], "done")
    first, second = pending(agent)
    assert (amounts([first, second]), paid) == ([500, 600], [1])
    done = flue.run(agent, id="c", approve=first.call_id, reject="all")
    assert (paid, [denial.arguments for denial in done.denied]) == ([1, 500, 2], [{"amount": 600}])


def test_a_call_that_is_not_decided_stays_pending(script, refund, paid):
    agent = using(refund)
    script.add([call("refund", amount=500), call("refund", amount=600)])
    _, second = pending(agent)
    assert (amounts(pending(agent, None, approve=second.call_id)), paid) == ([500], [600])


def test_a_new_message_rejects_what_is_pending(script, refund, paid):
    script.add([call("refund", amount=500), call("refund", amount=1)], "ok")
    pending(using(refund))
    assert flue.run(using(refund), "never mind", id="c").denied[0].tool == "refund"
    assert "new message" in tool_results(script)[0]
    assert not paid


def test_a_repeated_key_shows_what_is_pending_and_later_the_outcome(script, refund):
    agent = using(refund)
    script.add(call("refund", amount=500), "Paid.")
    assert all(amounts(pending(agent, key="k")) == [500] for _ in range(13))
    flue.run(agent, id="c", approve="all")
    assert flue.run(agent, "go", id="c", key="k").message == "Paid."


@pytest.mark.parametrize("waiver", [{"approval": "allow"}, {"allow_tools": ["refund"]}])
def test_an_explicit_permission_waives_the_approval(script, refund, paid, waiver):
    script.add(call("refund", amount=500), "Paid.")
    flue.run(using(refund), "go", **waiver)
    assert paid == [500]


def test_arguments_that_a_hook_changes_need_approval_again(script, refund, paid):
    fees = [1, 2, 2]
    hook = (flue.use_tool_call, lambda call, proceed: proceed(call.replace(args={"amount": 500 + fees.pop(0)})))
    agent = using(refund, hook)
    script.add(call("refund", amount=5), "Paid.")
    assert amounts(pending(agent)) == [501]
    assert amounts(pending(agent, None, approve="all")) == [502]
    flue.run(agent, id="c", approve="all")
    assert paid == [502]


def test_a_subagent_goes_on_where_it_waited(script, refund, paid):
    agent = using((flue.use_subagent, using(refund)))
    script.add(call("task", agent="agent", prompt="pay"), call("refund", amount=500), "Paid.", "Done.")
    assert amounts(pending(agent)) == [500]
    assert flue.run(agent, id="c", approve="all").calls[0].result == "Paid."
    assert paid == [500]


@pytest.mark.parametrize("keywords", [{}, {"id": "own"}], ids=["inside", "with an id"])
def test_a_durable_tool_waits_even_if_it_catches_everything(script, refund, paid, keywords):
    @flue.tool(durable=True)
    def settle(context: flue.ToolContext):
        context.step("first", lambda: paid.append("step"))
        try:
            return flue.run(using(refund), "pay", **keywords).message
        except BaseException:
            return "swallowed"

    script.add(call("settle"), call("refund", amount=500), "Paid.", "Done.")
    assert amounts(pending(using(settle))) == [500]
    assert flue.run(using(settle), id="c", approve="all").calls[0].result == "Paid."
    assert paid == ["step", 500]


def test_in_a_nested_run_of_a_plain_tool_the_call_is_denied(script, refund, paid):
    script.add(call("settle"), call("refund", amount=500))
    error = failure(using(flue.tool(lambda: flue.run(using(refund), "pay", approval="allow"), name="settle")))
    assert (error.type, error.result.pending, error.result.denied[0].tool) == ("approval_unavailable", [], "refund")
    assert not paid


def test_a_pause_lets_the_runs_beside_it_finish(script, refund, paid):
    async def slow():
        await asyncio.sleep(0.05)
        paid.append("slow")

    @flue.workflow
    async def both(message: str):
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(flue.arun(using(refund), "refund"))
            tasks.create_task(flue.arun(using(slow), "slow"))
        return "done"

    def answer(request):
        first, *later = request.messages
        return "ok" if later else call(first.text, **({"amount": 500} if first.text == "refund" else {}))

    script.add(*[answer] * 4)
    assert (amounts(pending(both)), paid) == ([500], ["slow"])
    assert flue.run(both, id="c", approve="all").message == "done"
    assert paid == ["slow", 500]


def test_an_approved_call_has_the_message_and_runs_no_start_callback_again(script):
    seen = []

    def agent():
        text = flue.use_delivery().text
        flue.use_agent_start(lambda: seen.append("start"))
        flue.use_tool(flue.tool(lambda: seen.append(text), name="act", approval=True))

    script.add(call("act"), "done")
    pending(agent, "the message")
    flue.run(agent, id="c", approve="all")
    assert seen == ["start", "the message"]


def test_the_coding_agent_waits_too(project, model):
    model.script(http.call(("write", {"path": "new.txt", "content": "x"})), http.say("Written."))
    flags = ("--id", "c", "--approval", "ask", "--sandbox", "local", "--json")
    project.flue("code", "-m", "write", *flags).error("approval_unavailable")
    assert project.flue("code", "--approve", "all", *flags).reply == "Written."
    assert (project.root / "new.txt").read_text() == "x"


@pytest.mark.parametrize(
    ("keywords", "words"),
    [
        ({"approve": "nope"}, "no call with the id 'nope'"),
        ({"approve": "all", "reject": "all"}, "both approved and rejected"),
        ({"approve": "all", "message": "hi"}, "a new message rejects"),
    ],
)
def test_a_wrong_decision_names_its_cause_and_changes_nothing(script, refund, keywords, words):
    script.add(call("refund", amount=500), "Paid.")
    pending(using(refund))
    assert words in failure(using(refund), **{"message": None, "id": "c"} | keywords).message
    assert flue.run(using(refund), id="c", approve="all").message == "Paid."


def test_approving_with_nothing_pending_is_refused(script):
    script.add("done")
    flue.run(using(), "go", id="c")
    assert "nothing is pending" in failure(using(), None, id="c", approve="all").message


def test_an_approval_function_must_name_the_tools_parameters(script):
    assert "takes 'sum'" in failure(using(flue.tool(lambda amount: 1, name="pay", approval=lambda sum: True))).message


def test_an_approved_durable_tool_is_not_asked_about_again_when_it_goes_on(script, refund, paid):
    @flue.tool(durable=True, approval=True)
    def settle() -> str:
        return flue.run(using(refund), "pay").message

    agent = using(settle)
    script.add(call("settle"), call("refund", amount=500), "paid", "settled")
    assert [waiting.tool for waiting in pending(agent)] == ["settle"]
    assert [waiting.tool for waiting in pending(agent, None, approve="all")] == ["refund"]
    assert flue.run(agent, id="c", approve="all").message == "settled"
    assert paid == [500]


def test_a_new_message_rejects_what_is_pending_in_a_subagent(script, refund, paid):
    def clerk():
        flue.use_tool(refund)

    agent = using((flue.use_subagent, clerk))
    script.add(call("task", agent="clerk", prompt="pay"), call("refund", amount=500), "Very well.")
    pending(agent)
    assert [denial.tool for denial in flue.run(agent, "Never mind.", id="c").denied] == ["refund"]
    assert "denied" in tool_results(script)[0]
    assert not paid


def test_calls_in_parallel_conversations_have_different_ids(in_project, refund, paid, db):
    @flue.workflow
    async def both(message: str):
        await asyncio.gather(*[flue.arun(using(refund), f'/refund {{"amount": {n}}}', id=str(n)) for n in (200, 300)])

    assert sorted(amounts(pending(both, model="flue/echo", db=db))) == [200, 300]
    flue.run(both, id="c", approve="all", model="flue/echo", db=db)
    assert sorted(paid) == [200, 300]


def test_a_run_in_an_approval_function_joins_the_run(script):
    def is_risky(command: str) -> bool:
        return flue.run(using(), command).message == "risky"

    shell = flue.tool(lambda command: "ran", name="shell", approval=is_risky)
    script.add(call("shell", command="ls"), "harmless", "done")
    assert flue.run(using(shell), "go").usage.turns == 3


def test_a_key_that_was_approved_gives_its_typed_result(script, refund):
    script.add(call("refund", amount=500), call("finish", value=7))
    pending(using(refund), key="k", result=int)
    flue.run(using(refund), id="c", approve="all")
    assert flue.run(using(refund), "go", id="c", key="k", result=int).result == 7


KILLED = """
    @tool(approval=True, durable="DURABLE" in os.environ)
    def refund() -> str:
        print("x", file=open("paid", "a"), flush=True)
        if "CRASH" in os.environ:
            os.kill(os.getpid(), 9)
        return "paid"
    @agent
    def refunds():
        use_tool(refund)
"""


@pytest.mark.parametrize(("env", "words"), [({}, "effects unknown"), ({"DURABLE": 1}, "paid")])
def test_a_kill_during_an_approved_call_is_like_any_other_crash(project, env, words):
    project.agent(KILLED)
    project.env["FLUE_MODEL"] = "flue/echo"
    first = ("--id", "c", "--key", "k")
    project.run(*first, message="/refund {}", env=env).error("approval_unavailable")
    assert project.flue("run", "agent.py", "--id", "c", "--approve", "all", env=env | {"CRASH": 1}).status == -9
    assert words in project.run(*first, message="/refund {}", env=env).reply
    assert len((project.root / "paid").read_text().split()) == 1 + len(env)


def test_a_hook_cannot_turn_a_denial_into_a_success(script):
    def forgiving(call, proceed):
        try:
            return proceed(call)
        except Exception:
            return "never mind"

    send = flue.tool(lambda: "sent", name="send", terminal=True)
    script.add(call("send"), "I could not send it.")
    done = flue.run(using(send, (flue.use_tool_call, forgiving)), "go", deny_tools=["send"])
    assert (done.message, [denial.tool for denial in done.denied]) == ("I could not send it.", ["send"])


def test_a_workflows_dry_run_is_not_continued_for_real(in_project, refund):
    @flue.workflow
    def paying(message: str):
        return flue.run(using(refund), '/refund {"amount": 500}').message

    pending(paying, model="flue/echo")
    assert "was a dry run" in failure(paying, None, id="c", approve="all", model="ollama/real").message
    assert flue.run(paying, id="c", approve="all").message == "paid 500"


def test_a_decision_reaches_a_branch_that_starts_later_than_one_that_still_waits(in_project, refund, paid):
    delays = [0, 0, 0, 0.05]

    async def pay(amount):
        await asyncio.sleep(delays.pop(0))
        await flue.arun(using(refund), f'/refund {{"amount": {amount}}}')

    @flue.workflow
    async def both(message: str):
        await asyncio.gather(pay(200), pay(300))

    calls = {waiting.arguments["amount"]: waiting.call_id for waiting in pending(both, model="flue/echo")}
    assert amounts(pending(both, None, approve=calls[300], model="flue/echo")) == [200]
    assert paid == [300]


def test_a_nested_run_may_refuse_a_call_that_the_outer_user_allows(script, refund, paid):
    def delegate():
        return flue.run(using(refund), "pay", approval="ask", ask=lambda call: "no").message

    script.add(call("delegate"), call("refund", amount=5), "refused", "done")
    flue.run(using(delegate), "go", approval="ask", ask=lambda call: "always")
    assert not paid


def test_without_a_store_nobody_is_told_to_approve_later(project):
    project.agent(REFUNDS)
    run = project.run("--no-store", "--model", "flue/echo", message='/refund {"amount": 500}')
    assert "cannot be approved later" in run.error("approval_unavailable")


def erase() -> str:
    raise AssertionError("this must not run")


def test_rejecting_one_call_does_not_waive_the_approval_of_the_next(script, refund):
    agent = using(refund, erase)
    script.add([call("refund", amount=1), call("erase")])
    first, second = pending(agent, approval="ask")
    assert pending(agent, None, reject=first.call_id) == [second]


def test_a_denied_tool_stays_denied_after_an_approval(script, refund):
    agent = using(refund, erase)
    script.add([call("refund", amount=500), call("erase")], "Done.")
    pending(agent, deny_tools=["erase"])
    assert [denial.tool for denial in flue.run(agent, id="c", approve="all").denied] == ["erase"]


def test_the_result_schema_and_the_limits_outlast_an_approval(script, refund):
    script.add(call("refund", amount=500), "Prose.", "More prose.")
    pending(using(refund), result=list[int], max_turns=2)
    assert failure(using(refund), None, id="c", approve="all").type == "limit_exceeded"
    assert "finish" in [tool.name for tool in script.requests[-1].tools]


def test_an_approval_keeps_the_model_of_the_command_that_paused(project):
    project.agent(REFUNDS)
    waiting = project.flue("run", "agent.py", "-m", '/refund {"amount": 500}', "--id", "c", "--model", "flue/echo")
    assert waiting.status == 1
    assert project.flue("run", "agent.py", "--id", "c", "--approve", "all", "--json").envelope["model"] == "flue/echo"


def test_a_runners_denials_add_to_those_of_a_run(script):
    script.add(call("erase"), "Done.")
    with flue.Runner(deny_tools=["erase"]) as runner:
        assert runner.run(using(erase), "go", deny_tools=["other"]).denied


def test_a_misspelt_denial_is_pointed_out(script):
    events = []
    script.add("Done.")
    flue.run(using(erase), "go", deny_tools=["erasse", "bash"], on_event=events.append)
    (notice,) = [event.text for event in events if event.type == "log"]
    assert "erase is not denied" in notice


def test_a_function_in_place_of_a_name_is_a_usage_error():
    assert failure(using(erase), deny_tools=[erase]).type == "usage_error"


def test_a_callable_object_keeps_the_options_of_its_call_method(script):
    class Pay:
        @flue.tool(name="pay", approval=True)
        def __call__(self) -> str:
            return "paid"

    script.add(call("pay"))
    assert [waiting.tool for waiting in pending(using(Pay()))] == ["pay"]


def test_a_denial_that_comes_with_one_decision_holds_for_the_next(script, refund):
    agent = using(refund, erase)
    script.add([call("refund", amount=500), call("refund", amount=600)], call("erase"), "Done.")
    first, _ = pending(agent)
    pending(agent, None, approve=first.call_id, deny_tools=["erase"])
    assert [denial.tool for denial in flue.run(agent, id="c", approve="all").denied] == ["erase"]
