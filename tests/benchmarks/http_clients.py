"""Other HTTP clients behind flue's HTTP module: `python -m tests.benchmarks.http_clients`."""

import statistics
import subprocess
import tempfile
from pathlib import Path

from tests.benchmarks.rig import copy_agents, install_flue, model_server, timed

CLIENTS = ("flue", "httpx2", "aiohttp", "pyreqwest")
WORKLOADS = {"cold": "say", "stream": "stream-20000", "loop": "loop-200"}

flue = install_flue()
subprocess.run([flue / "python", "-m", "pip", "install", "--quiet", *CLIENTS[1:]], check=True)
with tempfile.TemporaryDirectory() as scratch, model_server() as url:
    folder, command = copy_agents(Path(scratch)), [flue / "flue", "run", "other_client.py", "-m", "go"]
    print(f"| Workload | {' | '.join(CLIENTS)} |\n|---|{'--:|' * len(CLIENTS)}")
    for workload, model in WORKLOADS.items():
        samples, env = {}, {"FLUE_MODEL": f"openai-compatible/{model}", "OPENAI_COMPATIBLE_BASE_URL": url}
        for client in CLIENTS * 7:
            samples.setdefault(client, []).append(timed(command, folder, env | {"BENCH_CLIENT": client}).seconds)
        print(f"| `{workload}` | {' | '.join(f'{statistics.median(seconds):.3f}' for seconds in samples.values())} |")
