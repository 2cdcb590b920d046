def test_a_batch_is_listed_shown_cancelled_and_retried(app, cli):
    @app.job(max_attempts=1)
    def member(fail: bool = False) -> None:
        assert not fail, "\x1b[31m"

    batch = app.batch("import", on_finish="tidy")
    batch.add_many(member, [{}, {"fail": True}])
    batch.add_many(member, [{}] * 2, delay=60)
    batch_id = batch.dispatch()
    app.worker().flush()

    assert "[######xxxxxx            ] 2 of 4" in cli("batch", "list", "--name=import")
    assert cli("batch", "list", "--name=other") == "There is no such batch.\n"
    assert "Job 2 (member) is buried: \\x1b[31m" in cli("batch", "show", batch_id)
    assert f"Batch        {batch_id}" in cli("inspect", 2)
    assert [job["id"] for job in cli("list", f"--batch={batch_id}", "--status=pending", "--format=json")] == [
        4,
        3,
    ]

    assert cli("batch", "cancel", batch_id) == f"Cancelled 2 jobs of batch {batch_id}.\n"
    shown = cli("batch", "show", batch_id, "--wait", "--format=json")
    assert (shown["status"], shown["buried"], shown["cancelled"], shown["finish_job"]) == (
        "cancelled",
        1,
        2,
        5,
    )
    assert cli("batch", "retry", batch_id) == f"Retried 3 jobs of batch {batch_id}.\n"
