"""Cases for `flue eval`, and running it."""

from tests.support.batch import jsonl

GOOD = ("--model", "openai-compatible/good")
POOR = ("--model", "openai-compatible/poor")

JUDGED = """
    @agent
    def hello():
        return "Shout."

    def judge():
        use_model("openai-compatible/judge")
        return "Say yes or no."

    @scorer
    def approved(result, case):
        return run(judge, f"Is {result.message} right?").message == "yes"
"""


def cases(*words):
    """Each word is to be given back in capitals."""
    return jsonl(*({"message": word, "expected": word.upper()} for word in words))


PETS = cases("cat", "dog")


def evaluate(project, *flags, input=PETS, **options):
    return project.flue("eval", "agent.py", "--json", *flags, input=input, **options)


def column(run, field):
    return [variant[field] for variant in run.json["variants"]]


def runs(run):
    return [one for case in run.json["cases"] for one in case["runs"]]
