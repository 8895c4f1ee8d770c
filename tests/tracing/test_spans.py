"""Spans, as a collector decodes them from real OTLP requests."""

import json
import socket
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from tests.support.model import call, refuse, say

TEAM = """
    def lookup():
        raise KeyError("confidential words")
    def helper():
        "Helps."
        use_tool(lookup)
    @agent
    def lead():
        use_subagent(helper)
        return "Lead."
"""
CAPTURE = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"


class Collector(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_POST(self):
        self.server.bodies.append(self.rfile.read(int(self.headers["content-length"])))
        self.send_response(200)
        self.send_header("content-length", "0")
        self.end_headers()


@pytest.fixture
def bodies(project):
    with ThreadingHTTPServer(("127.0.0.1", 0), Collector) as server:
        server.bodies = []
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        project.env["OTEL_EXPORTER_OTLP_ENDPOINT"] = f"http://127.0.0.1:{server.server_port}"
        yield server.bodies
        server.shutdown()


def decoded(bodies):
    """In the order in which they began."""
    requests = map(ExportTraceServiceRequest.FromString, bodies)
    spans = [
        span
        for one in requests
        for resource in one.resource_spans
        for scope in resource.scope_spans
        for span in scope.spans
    ]
    names = {span.span_id: span.name for span in spans}
    return [
        SimpleNamespace(
            name=span.name,
            parent=names.get(span.parent_span_id, span.parent_span_id.hex()),
            trace=span.trace_id.hex(),
            attributes={item.key: getattr(item.value, item.value.WhichOneof("value")) for item in span.attributes},
        )
        for span in sorted(spans, key=lambda span: span.start_time_unix_nano)
    ]


@pytest.fixture
def team(project, model):
    project.agent(TEAM)
    task = call(("task", {"agent": "helper", "prompt": "look"}))
    model.script(refuse(503, "busy", retry_after="0"), task, call("lookup"), say("nothing"), say("done"))
    return project


def test_a_subagent_a_retry_and_a_failed_tool_form_one_tree(team, bodies):
    trace = "4bf92f3577b34da6a3ce929d0e0e4736"
    assert team.run(env={"TRACEPARENT": f"00-{trace}-00f067aa0ba902b7-01"}).reply == "done"
    spans = decoded(bodies)
    assert [(span.name, span.parent, span.attributes.get("error.type")) for span in spans] == [
        ("invoke_agent lead", "00f067aa0ba902b7", None),
        ("chat scripted", "invoke_agent lead", "provider_error"),
        ("chat scripted", "invoke_agent lead", None),
        ("execute_tool task", "invoke_agent lead", None),
        ("invoke_agent helper", "execute_tool task", None),
        ("chat scripted", "invoke_agent helper", None),
        ("execute_tool lookup", "invoke_agent helper", "KeyError"),
        ("chat scripted", "invoke_agent helper", None),
        ("chat scripted", "invoke_agent lead", None),
    ]
    assert {span.trace for span in spans} == {trace}
    assert sum(span.attributes.get("gen_ai.usage.input_tokens", 0) for span in spans) == 400


def test_no_text_is_sent_unasked(team, bodies):
    team.run(message="confidential words")
    assert bodies
    assert b"confidential" not in b"".join(bodies)


def test_the_conventions_switch_adds_the_text_with_secrets_masked(project, bodies):
    project.run(message="use tok-4f9a1c77e2b5d803", env={CAPTURE: "SPAN_ONLY", "A_TOKEN": "tok-4f9a1c77e2b5d803"})
    chat = decoded(bodies)[1].attributes
    assert json.loads(chat["gen_ai.input.messages"]) == [
        {"role": "user", "parts": [{"type": "text", "content": "use [masked]"}]}
    ]
    assert json.loads(chat["gen_ai.output.messages"])[0]["finish_reason"] == "stop"


def test_each_line_of_a_batch_has_its_trace(project, bodies):
    assert project.flue("batch", "agent.py", input='{"message": "a"}\n' * 3).status == 0
    assert len({span.trace for span in decoded(bodies)}) == 3


def test_a_collector_that_never_answers_fails_nothing(project):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        endpoint = f"http://127.0.0.1:{silent.getsockname()[1]}"
        run = project.run("--quiet", env={"OTEL_EXPORTER_OTLP_ENDPOINT": endpoint, "OTEL_EXPORTER_OTLP_TIMEOUT": 600})
    assert (run.reply, run.stderr) == ("done", "")


def test_the_library_uses_the_applications_provider(project):
    program = project.write(
        "main.py",
        """
        from opentelemetry import trace
        from opentelemetry.sdk.trace import TracerProvider
        from opentelemetry.sdk.trace.export import SimpleSpanProcessor
        from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
        import flue

        trace.set_tracer_provider(TracerProvider())
        trace.get_tracer_provider().add_span_processor(SimpleSpanProcessor(exporter := InMemorySpanExporter()))
        with trace.get_tracer("app").start_as_current_span("request"):
            agent = flue.agent(lambda: None, name="a")
            flue.run(flue.workflow(lambda message: flue.run(agent, "hi").message, name="w"), "go")
        spans = exporter.get_finished_spans()
        print([span.name for span in spans], len({span.context.trace_id for span in spans}))
        """,
    )
    printed = subprocess.check_output([sys.executable, program], cwd=project.root, env=project.env, text=True)
    assert printed == "['chat scripted', 'invoke_agent a', 'invoke_workflow w', 'request'] 1\n"
