from tests.support.model import call, say
from tests.support.workspace import bash, edit, glob, grep, read, write

AGENT = """
    class Elsewhere(Sandbox):
        cwd = os.path.abspath("../remote")

        async def start(self):
            if os.environ.get("DOWN"):
                raise ConnectionError("no capacity")

        async def stop(self):
            print("stopped")

        async def exec(self, command, timeout):
            done = subprocess.run(command, shell=True, cwd=self.cwd, capture_output=True, text=True)
            return Executed(done.stdout + done.stderr, done.returncode)

        async def read_file(self, path):
            return pathlib.Path(path).read_bytes()

        async def write_file(self, path, data):
            pathlib.Path(path).write_bytes(data)

    async def size(context: ToolContext) -> str:
        return (await context.sandbox.exec("wc -l < a.txt", 10)).output.strip()

    @agent
    def worker():
        use_sandbox(Elsewhere())
        use_tool(size)
"""


def test_three_methods_carry_all_six_tools(project, model):
    project.agent(AGENT)
    project.write("../remote/AGENTS.md", "Remote rules.")
    project.write("../remote/.env", "it's two")
    changes = [write("a.txt", "one\n"), edit("a.txt", "one", "it's two")]
    looks = [read("a.txt"), bash("cat a.txt"), grep("it's t.o"), glob("*.txt"), "size"]
    model.script(call(*changes, *looks, read(".env"), write("../x"), grep("(")), say("done"))
    run = project.run()
    *results, secret, outside, broken = model.said("tool")[2:]
    assert results == ["1\tit's two\n", "it's two\n", "a.txt:1:it's two", "a.txt", "1"]
    assert "off limits" in secret
    assert "outside" in outside
    assert "search failed" in broken
    assert "Remote rules." in model.said("system")[0]
    assert (run.reply, run.stderr.count("stopped")) == ("done", 1)


def test_a_sandbox_that_does_not_start_is_reported_before_admission(project):
    project.agent(AGENT)
    assert "no capacity" in project.run(env={"DOWN": 1}).error("sandbox_unavailable", "error")
