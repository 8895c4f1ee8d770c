import sys

from bench_tools import tools

from flue import agent, use_tool


@agent
def bench() -> str:
    for tool in tools:
        use_tool(tool)
    return "Answer briefly."


if __name__ == "__main__":
    import flue

    print(flue.run(bench, "go", id=sys.argv[1], max_turns=9999).message)
