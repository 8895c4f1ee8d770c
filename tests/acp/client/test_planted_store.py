def test_a_store_that_may_have_come_with_the_checkout_is_refused(project):
    project.run()
    (project.root / ".flue_cache/run.db").chmod(0o644)
    run = project.flue("delegate", "--harness", "true", "-m", "hi", "--json")
    assert "not private" in run.error("store_unavailable", "error")
