"""Every way of calling flue, at its usual size and at ten times that."""

import json
import os
import shutil
import statistics

from tests.benchmarks.rig import copy_agents, new_id, timed
from tests.support import wire


def cases(flue, scratch, url):
    """name: a function from the scale to one timed process. A name that holds no number has no larger size."""
    home = copy_agents(scratch / "interfaces")

    def command(*arguments, model="say", protocol="openai-chat", folder=home, program="flue", env=None, **options):
        env = wire.environment(protocol, url) | {"BENCH_TURNS": "9999"} | (env or {})
        env["FLUE_MODEL"] = f"{env['FLUE_MODEL'].partition('/')[0]}/{model}"
        return timed([flue / program, *arguments], folder, env, **options)

    def run(*flags, id=None, **options):
        return command(
            "run", "flue_agent.py", "-m", "go", "--id", id or new_id(), "--max-turns", "9999", *flags, **options
        )

    def stream(*flags, **options):
        return lambda scale: run(*flags, model=f"stream-{20_000 * scale}", **options)

    def loop(*flags, **options):
        return lambda scale: run(*flags, model=f"loop-{200 * scale}", **options)

    def seeded(scale, made={}):  # noqa: B006  (each is made once)
        if scale not in made:
            run(id=made.setdefault(scale, new_id()), model=f"loop-{200 * scale}")
        return made[scale]

    def with_tools(source, model):
        (copy_agents(folder := scratch / new_id()) / "bench_tools.py").write_text(source)
        return run(model=model, folder=folder)

    def many_tools(scale):
        one = 'def tool_{0}(path: str, depth: int = 1, tags: list[str] | None = None) -> str:\n    """Tool {0}."""\n'
        source = "".join(map(one.format, range(50 * scale))) + "def add(a: int, b: int): return a + b\n"
        return with_tools(source + "tools = [v for v in list(globals().values()) if callable(v)]", "loop-20")

    def large_results(scale):
        return with_tools(f"def add(a: int, b: int): return 'a line\\n' * {6000 * scale}\ntools = [add]", "loop-20")

    def without_bytecode(_):
        if not (bare := scratch / "bare").exists():
            packages = next(flue.parent.glob("lib/*/site-packages"))
            for name in ("flue", "click", "msgspec", "ulid"):
                shutil.copytree(packages / name, bare / name, ignore=shutil.ignore_patterns("__pycache__"))
        return run(env={"PYTHONPATH": str(bare), "PYTHONDONTWRITEBYTECODE": "1"})

    def batch(scale):
        (lines := scratch / "lines").write_text((json.dumps({"message": "go"}) + "\n") * 100 * scale)
        return command("batch", "flue_agent.py", "--input", lines)

    found = {
        "`--help`": lambda _: command("--help"),
        "`run`": lambda _: run(),
        "`run` without flue's or its libraries' bytecode": without_bytecode,
        "`flue.run` from a script": lambda _: command("flue_agent.py", new_id(), program="python"),
        "`flue.run`, 200 turns": lambda n: command(
            "flue_agent.py", new_id(), program="python", model=f"loop-{200 * n}"
        ),
        "`code`": lambda _: command("code", "-m", "go"),
        "`batch`, 100 lines": batch,
        "continuing after 200 turns": lambda scale: run(id=seeded(scale)),
        "`show`, 200 turns": lambda scale: command("show", seeded(scale)),
        "`show --html`, 200 turns": lambda scale: command("show", seeded(scale), "--html", "page.html"),
        "50 tools, over twenty turns": many_tools,
        "results of 42 kB, over twenty turns": large_results,
    }
    for protocol in wire.PROTOCOLS:
        found[f"{protocol}, 20,000 deltas"] = stream(protocol=protocol)
        found[f"{protocol}, 200 turns"] = loop(protocol=protocol)
    for kind in ("pipe", "terminal"):
        found[f"stderr on a {kind}, 20,000 deltas"] = stream(stderr=kind)
        found[f"stderr on a {kind}, 200 turns"] = loop(stderr=kind)
    for display in ("json", "task", "record", "record-stream", "event-stream"):
        found[f"`-d {display}`, 20,000 deltas"] = stream("-d", display)
        found[f"`-d {display}`, 200 turns"] = loop("-d", display)
    stores = {"no store": ["--no-store"], "a `sqlite://` URL": ["--db", "sqlite:///url.db"]}
    if postgres := os.environ.get("FLUE_TEST_POSTGRES"):
        stores["PostgreSQL"] = ["--db", postgres]
    for name, flags in stores.items():
        found[f"`run` with {name}"] = lambda _, flags=flags: run(*flags)
        found[f"{name}, 200 turns"] = loop(*flags)
    return found


def survey(flue, scratch, url, runs, only):
    chosen = {name: case for name, case in cases(flue, scratch, url).items() if not only or only in name}
    # In rounds, so that a slow spell of the machine falls on all alike. The first is a warm-up.
    _, *rounds = ({name: case(1)[:3] for name, case in chosen.items()} for _ in range(runs + 1))
    print("| Interface | Seconds | CPU | MB | Seconds at 10x | CPU | MB |\n|---|--:|--:|--:|--:|--:|--:|")
    for name, case in chosen.items():
        usual = map(statistics.median, zip(*(timings[name] for timings in rounds), strict=True))
        larger = "{:.2f} | {:.2f} | {:.0f}".format(*case(10)[:3]) if any(map(str.isdigit, name)) else "| |"
        print("| {} | {:.3f} | {:.2f} | {:.0f} | {} |".format(name, *usual, larger), flush=True)
