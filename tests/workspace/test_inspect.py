def test_a_workspace_is_listed_as_json_and_as_a_table(project):
    project.write("AGENTS.md", "Hello.")
    project.write(".agents/rules/style.md", "Short lines.")
    project.write(".agents/skills/tidy/SKILL.md", "---\ndescription: Tidies \x1b[31mup.\n---\n")
    project.write(".claude/commands/ship.md", "# Ship it\nNow.")
    project.write(".claude/agents/critic.md", "---\ndescription: Objects.\n---\n")
    report = project.flue("inspect", "--json", "--cwd", project.root, cwd=project.env["HOME"]).json
    assert (report["context"], report["mcp"]) == ([{"path": "AGENTS.md"}], [])
    assert [rule["path"] for rule in report["rules"]] == [".agents/rules/style.md"]
    assert report["commands"] == [{"name": "ship", "description": "Ship it"}]
    assert report["subagents"] == [{"name": "critic", "description": "Objects."}]
    rows = [line.split(maxsplit=2) for line in project.flue("inspect", ".").stdout.splitlines()]
    assert ["skill", "tidy", "Tidies up."] in rows
    assert not (project.root / ".flue_cache").exists()


def test_an_agent_file_is_rendered_but_nothing_is_started(project, model):
    project.agent("""
        print("noise")

        @agent
        def clerk():
            use_model("anthropic/some-model")
            use_mcp_connection("files", command=["touch", "started"])

            @use_tool
            def add(a: int):
                '''Adds.'''

            return f"Issue {use_initial_data(dict[str, int])['issue']}."
    """)
    report = project.flue("inspect", "agent.py", "--json", "--data", '{"issue": 7}').json
    assert (report["agent"], report["model"], report["instructions"]) == ("clerk", "anthropic/some-model", "Issue 7.")
    assert [(tool["name"], tool["description"]) for tool in report["tools"]] == [("add", "Adds.")]
    assert [server["name"] for server in report["mcp"]] == ["files"]
    assert not (project.root / "started").exists()
    assert model.requests == []


def test_a_missing_file_is_an_error(project):
    project.flue("inspect", "gone.py", "--json").error("module_not_found")
