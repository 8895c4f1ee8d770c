"""flue beside coding agents and native programs. Each run must use up its script, and show that the work was done."""

from functools import partial

from tests.benchmarks import coding_agents, installs, report
from tests.benchmarks.server import Model, call, say
from tests.benchmarks.timing import lead, race, timed, write
from tests.benchmarks.workspace import make_checkout

PEERS = (installs.CLAUDE_CODE, installs.CODEX, installs.CRUSH, installs.PI)
NATIVE_PEERS = (installs.AICHAT, installs.MODS, installs.CLAUDE_CODE)
AGENTS = {
    "flue": coding_agents.flue_code,
    "Claude Code": coding_agents.claude_code,
    "Codex": coding_agents.codex,
    "crush": coding_agents.crush,
    "pi": coding_agents.pi,
}
SHORT_ROUNDS = 9
LONG_ROUNDS = 5
OLD_LINE = "MARK = 'old'"
NEW_LINE = "MARK = 'new'"


# A workload is a generator: it yields the tool calls, and then checks the model's last request and the files.


def one_message(recipe, folder, model):
    yield []


def commands(recipe, folder, model):
    yield [recipe.shell(f"seq {number}000 {number}002") for number in range(1, 51)]
    assert b"50001" in model.last_request, "the last command did not run"


def edits(recipe, folder, model):
    source = f"{OLD_LINE}\n" + "def function(value):\n    return value\n" * 100
    files = [write(folder / f"edits/f{number}.py", source) for number in range(50)]
    yield [step for path in map(str, files) for step in (recipe.read(path), recipe.edit(path, OLD_LINE, NEW_LINE))]
    assert all(NEW_LINE in file.read_text() for file in files), "a file was not edited"


def reads(recipe, folder, model):
    files = [write(folder / f"notes/{number}.txt", f"note number {number}\n") for number in range(200)]
    yield [recipe.read(str(file)) for file in files]
    assert b"note number 199" in model.last_request, "the last file was not read"


def mcp_message(recipe, folder, model):
    yield []
    assert b"mcp__s__big" in model.last_request, "the server's tools were not offered"


def run(make_recipe, workload, folder, model):
    home = folder.with_name(make_recipe.__name__)
    home.mkdir(exist_ok=True)
    recipe = make_recipe(home, model.url)
    steps = workload(recipe, folder, model)
    turns = [call(step, protocol=recipe.protocol) for step in next(steps)]
    title = say("A title", protocol=recipe.protocol) if recipe.shell else None
    model.script([*turns, say("done", protocol=recipe.protocol)], aside=title)
    timing = timed(recipe.command, folder, recipe.env | {"HOME": home})
    assert "done" in timing.output and not model.unserved, f"it printed {timing.output[-200:]!r}"
    next(steps, None)
    return timing


def measure(recipes, workload, folder, model, rounds):
    return race({name: partial(run, recipe, workload, folder, model) for name, recipe in recipes.items()}, rounds)


def compare(scratch):
    head = ["Workload", *AGENTS, "Lead", *report.BAR_COLUMNS]
    report.table("`flue code` beside the coding agents, in seconds", head, _coding_rows(scratch))


def _coding_rows(scratch):
    model = Model()
    usual = make_checkout(scratch / "usual", tracked=2400)
    big = make_checkout(scratch / "big", tracked=2400, ignored=56_000)
    measure(AGENTS, one_message, usual, model, 1)  # which makes the stores, and brings the programs into memory

    # The bar is set against these two, so the others must not push them out of the race.
    rivals = ("Claude Code", "Codex")
    timings = measure({name: AGENTS[name] for name in ("flue", "crush", "pi")}, one_message, usual, model, 1)
    timings |= measure({name: AGENTS[name] for name in ("flue", *rivals)}, one_message, usual, model, SHORT_ROUNDS)
    bar = report.at_least(lead(timings, rivals), 1.2)
    yield ["One message, against Claude Code and Codex", *report.figures(timings, AGENTS), *bar]
    for title, workload, folder, least in (
        ("50 commands in a big checkout", commands, big, 2),
        ("50 reads and edits", edits, usual, 2),
        ("200 turns", reads, usual, 3),
    ):
        timings = measure(AGENTS, workload, folder, model, LONG_ROUNDS)
        yield [title, *report.figures(timings, AGENTS), *report.at_least(lead(timings), least)]


def compare_starts(scratch):
    report.table(
        "Beside native programs, in seconds", ["Workload", "Peer", "flue", "Peer's", "Lead"], _start_rows(scratch)
    )


def _start_rows(scratch):
    model = Model()
    folder = make_checkout(scratch / "project", tracked=1)
    for title, workload, ours, peer, theirs in (
        ("One message", one_message, coding_agents.flue_run, "aichat", coding_agents.aichat),
        ("One message", one_message, coding_agents.flue_run, "mods", coding_agents.mods),
        ("One MCP server", mcp_message, coding_agents.flue_with_mcp, "Claude Code", coding_agents.claude_code_with_mcp),
    ):
        timings = measure({"flue": ours, peer: theirs}, workload, folder, model, rounds=5)
        yield [title, peer, *report.figures(timings, ("flue", peer)), report.ratio(lead(timings))]
