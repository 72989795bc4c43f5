"""Every command agrees with the run that a cancelled or paused step has not failed."""

import sqlite3
from contextlib import closing

from otel_agent.records.steps import Failure, ToolStep
from tests.support.stored_runs import Story


def with_cancelled_tool(story):
    cancelled = Failure("cancelled", "CancelledError")
    return story.call()._add(ToolStep, name="search", failure=cancelled).call()


def test_a_cancelled_or_paused_tool_is_not_a_failure(cli):
    story = with_cancelled_tool(Story()).tool(paused=True).call().tool(fails=True).call()
    cli.save(story)
    (tool,) = cli.report()["tools"]
    assert (tool["calls"], tool["failed"]) == (3, 1)
    assert story.record().totals.failed_tools == 1


def test_a_cancelled_model_call_is_not_a_failure(cli):
    cli.save(Story().call(error="cancelled"), Story().call(error="provider_error"))
    report = cli.report()
    assert report["models"][0]["failed"] == report["total"]["failed"] == 1


def test_an_older_row_that_counted_a_cancelled_tool_is_read_right(cli):
    cli.save(with_cancelled_tool(Story()))
    with closing(sqlite3.connect(cli.store)) as db, db:
        db.execute("UPDATE run_tools SET failures = 1")
    assert cli.report()["tools"][0]["failed"] == 0


def test_explain_does_not_count_cancelled_steps_as_failed(cli, tmp_path):
    story = Story()
    for _ in range(100):
        with_cancelled_tool(story)
    cli.save(story)
    assert "failed" not in cli.words("explain")
    cli("explain", "--html", tmp_path / "run.html")
    assert '<i class="failed"' not in (tmp_path / "run.html").read_text()
