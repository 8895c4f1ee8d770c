"""flue beside its peers: whole processes, taking turns, each with a store and one tool."""

import json
import shutil
import statistics
import subprocess

from tests.benchmarks.rig import AGENTS, HOME, copy_agents, new_id, python_environment, timed

# name: (the model of an untimed run that comes before, the timed model)
WORKLOADS = {
    "cold": (None, "say"),
    "first": (None, "say"),
    "stream": (None, "stream-20000"),
    "loop": (None, "loop-200"),
    "resume": ("loop-200", "say"),
}
_STORES = (".flue_cache", "node_modules/.cache/flue", "logs.db*", "agno.db*", "sessions.db*", "__pycache__")


def contenders(flue, scratch, url):
    """name: (its folder, a function from model, id and whether it continues to a command line)"""

    def script(name, *packages):
        python, file = python_environment(name, *packages) / "python", f"{name.replace('-', '_')}_agent.py"
        return copy_agents(scratch / name), lambda model, id, more: [python, file, id]

    llm, tools = python_environment("llm", "llm") / "llm", (AGENTS / "bench_tools.py").read_text()
    models = {model for pair in WORKLOADS.values() for model in pair if model}
    entries = [{"model_id": model, "model_name": model, "api_base": url, "supports_tools": True} for model in models]
    (copy_agents(scratch / "llm") / "extra-openai-models.yaml").write_text(json.dumps(entries))

    def llm_command(model, id, more):
        return [
            llm,
            "-m",
            model,
            "-s",
            "Answer briefly.",
            "--cl",
            "0",
            *(["-c"] if more else ["--functions", tools]),
            "go",
        ]

    if not (node := HOME / "upstream/node_modules/node/bin/node").exists():
        (HOME / "upstream").mkdir(exist_ok=True)
        (HOME / "upstream/package.json").write_text('{"type": "module", "private": true}')
        packages = ["node@24", "@flue/cli@2.0.3", "@flue/runtime@2.0.3", "@earendil-works/pi-ai@0.83.0", "valibot"]
        subprocess.run(["npm", "install", "--silent", *packages], cwd=HOME / "upstream", check=True)
    original = [node, "node_modules/.bin/flue", "run", "flue_js_agent.ts", "-m", "go", "--id"]
    ours = [flue / "flue", "run", "flue_agent.py", "-m", "go", "--id"]
    return {
        "flue": (copy_agents(scratch / "flue"), lambda model, id, more: [*ours, id]),
        "Flue (Node)": (copy_agents(HOME / "upstream"), lambda model, id, more: [*original, id]),
        "llm": (scratch / "llm", llm_command),
        "Agno": script("agno", "agno", "openai", "sqlalchemy[asyncio]"),
        "OpenAI Agents": script("openai-agents", "openai-agents"),
        "Pydantic AI": script("pydantic-ai", "pydantic-ai-slim[openai]"),
    }


def compare(flue, scratch, url, runs):
    field = contenders(flue, scratch, url)

    def once(name, model, id, more=False):
        folder, command = field[name]
        env = {"BENCH_MODEL": model, "BENCH_URL": url, "LLM_USER_PATH": str(folder)}
        env |= {"FLUE_MODEL": f"openai-compatible/{model}", "OPENAI_COMPATIBLE_BASE_URL": url}
        seconds, _, megabytes, output = timed(command(model, id, more), folder, env)
        assert output.split() == ([b"word"] * 20_000 if "stream" in model else [b"done"]), (name, output[:200])
        return seconds, megabytes

    print(f"| Workload | {' | '.join(field)} | Ratio |\n|---|{'--:|' * (len(field) + 1)}")
    memory = {}
    for name in field:
        _forget(field[name][0])
        once(name, "say", new_id())
    for workload, (before, model) in WORKLOADS.items():
        samples, ids = {name: [] for name in field}, {name: new_id() for name in field}
        for name in field if before else ():
            once(name, before, ids[name])
        for name in list(field) * runs:
            if workload == "first":
                _forget(field[name][0])
            samples[name].append(once(name, model, ids[name] if before else new_id(), more=bool(before)))
        ours, *peers = medians = [statistics.median(seconds for seconds, _ in samples[name]) for name in field]
        print(
            f"| `{workload}` | {' | '.join(f'{seconds:.3f}' for seconds in medians)} | **{min(peers) / ours:.1f}x** |"
        )
        memory = memory or {name: statistics.median(megabytes for _, megabytes in samples[name]) for name in field}
    print(f"| MB at the peak of `cold` | {' | '.join(f'{megabytes:.0f}' for megabytes in memory.values())} | |")


def _forget(folder):
    for path in [path for pattern in _STORES for path in folder.glob(pattern)]:
        shutil.rmtree(path) if path.is_dir() else path.unlink()
