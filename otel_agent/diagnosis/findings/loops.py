"""Rounds that get nowhere: a tool keeps failing, finding nothing, or saying the same."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from otel_agent.diagnosis.findings.tool_calls import concurrent
from otel_agent.diagnosis.findings.tool_names import only_reads, searches, writes
from otel_agent.diagnosis.findings.view import DraftFinding, RunIndex
from otel_agent.diagnosis.wording import count, how_it_failed, quoted, times
from otel_agent.records.steps import ModelStep, ToolStep


def _tries(tools: list[ToolStep]) -> dict[str, list[list[ToolStep]]]:
    """Each tool's calls, with concurrent calls grouped as one try."""
    found: dict[str, list[list[ToolStep]]] = {}
    for tool in tools:
        tries = found.setdefault(tool.name, [])
        if tries and concurrent(tries[-1][-1], tool):
            tries[-1].append(tool)
        else:
            tries.append([tool])
    return found


def tool_failure_loop(run: RunIndex) -> Iterator[DraftFinding]:
    needed = run.settings.loop_failures
    if run.record.totals.failed_tools < needed:
        return
    # How many tools had succeeded, and how many of those wrote, before each step.
    before: dict[int, tuple[int, int]] = {}
    done = written = 0
    for tool in run.tools:
        before[tool.seq] = done, written
        if tool.succeeded:
            done, written = done + 1, written + writes(tool)

    def progressed(last: ToolStep, tool: ToolStep) -> bool:
        """Whether work between two failures changed the outcome, as in edit, test, edit, test."""
        if last.result_hash is None or tool.result_hash is None:
            return before[tool.seq][1] > before[last.seq][1]
        return before[tool.seq][0] > before[last.seq][0] and tool.result_hash != last.result_hash

    for name, tries in _tries([t for t in run.tools if t.failed or t.succeeded]).items():
        streaks: list[list[list[ToolStep]]] = [[]]
        for each in tries:
            worked = any(tool.succeeded for tool in each)
            if streaks[-1] and (worked or progressed(streaks[-1][-1][-1], each[0])):
                streaks.append([])
            if not worked:
                streaks[-1].append(each)
        loops = [
            [t for each in streak for t in each] for streak in streaks if len(streak) >= needed
        ]
        if loops:
            yield _failure_loop(run, name, loops)


def _failure_loop(run: RunIndex, name: str, loops: list[list[ToolStep]]) -> DraftFinding:
    longest, tools = max(loops, key=len), [tool for loop in loops for tool in loop]
    inputs = len({tool.input_hash for tool in longest})
    arguments = "the same arguments" if inputs == 1 else f"{inputs:,} different sets of arguments"
    others = f", and looped {times(len(loops) - 1)} more" if len(loops) > 1 else ""
    return DraftFinding(
        "tool_failure_loop",
        "tool",
        tools,
        f"{quoted(name)} failed {times(len(longest))} in a row with {arguments}{others}; the last"
        f" time it {how_it_failed(tools[-1])}.",
        f"Fix what makes {quoted(name)} fail, and set OTEL_AGENT_MAX_TOOL_FAILURES="
        f"{run.settings.loop_failures} to end such a run early.",
        run.cost_of_rounds(tools),
        name,
    )


@dataclass(slots=True)
class _Repetition:
    """Calls with the same arguments that gave the same result."""

    tools: list[ToolStep]
    progress: int  # the task's count of new results that could have changed this one
    new_results: int  # the task's count of all new results, at the latest call
    was_polling: bool = False  # the result changed in the end


@dataclass(slots=True)
class _TaskHistory:
    latest: dict[str, _Repetition] = field(default_factory=dict)  # by input
    repetitions: list[_Repetition] = field(default_factory=list)
    new_results: int = 0  # results not seen before
    changes: int = 0  # those of them that came from tools that may have changed something
    poll_ends: set[int] = field(default_factory=set)  # `new_results` when a polled result changed

    def add(self, tool: ToolStep) -> None:
        repetition, reads = self.latest.get(tool.input_hash), only_reads(tool)
        known = tool.succeeded and tool.result_hash is not None
        if (
            repetition is not None
            and known
            and repetition.tools[-1].result_hash == tool.result_hash
        ):
            if repetition.tools[-1].asked_by == tool.asked_by:
                return
            if repetition.progress == (self.changes if reads else self.new_results):
                repetition.tools.append(tool)
                repetition.new_results = self.new_results
                return
        else:
            if repetition is not None and known:
                repetition.was_polling = True
                self.poll_ends.add(self.new_results)
            self.new_results += 1
            self.changes += not reads
        repetition = _Repetition(
            [tool], self.changes if reads else self.new_results, self.new_results
        )
        self.latest[tool.input_hash] = repetition
        self.repetitions.append(repetition)


def repeated_tool_call(run: RunIndex) -> Iterator[DraftFinding]:
    needed = max(run.settings.repeated_calls, 2)
    if len(run.tools) < needed:
        return
    tasks: dict[int, _TaskHistory] = {}
    for tool in run.tools:
        if tool.asked_by in run.calls:
            key = run.task[tool.asked_by]
            (tasks.get(key) or tasks.setdefault(key, _TaskHistory())).add(tool)
    groups: dict[str, list[list[ToolStep]]] = {}
    for task in tasks.values():
        for repetition in task.repetitions:
            # Polling is not a loop, and neither is a `sleep` tool that is called between the polls.
            polling = repetition.was_polling or repetition.new_results in task.poll_ends
            if len(repetition.tools) >= needed and not polling:
                groups.setdefault(repetition.tools[0].name, []).append(repetition.tools)
    empty_searches = _empty_searches(run) if groups else {}
    for name, repetitions in groups.items():
        longest = max(repetitions, key=len)
        if longest[0].result_empty and name in empty_searches:
            continue  # The `empty_result` finding covers this.
        others = f", as did {count(len(repetitions) - 1, 'other call')}" if repetitions[1:] else ""
        yield DraftFinding(
            "repeated_tool_call",
            "model_output",
            [tool for tools in repetitions for tool in tools],
            f"{quoted(name)} was called {times(len(longest))} with the same arguments and gave the"
            f" same result each time{others}.",
            f"Have {quoted(name)} tell the model that nothing has changed and what to do instead,"
            " or set OTEL_AGENT_MAX_STALLED_ROUNDS.",
            run.cost_of_rounds(tool for tools in repetitions for tool in tools[1:]),
            name,
        )


def _empty_searches(run: RunIndex) -> dict[str, list[ToolStep]]:
    """The searches that ended in a streak of empty results, and were empty more often than not."""
    needed = run.settings.empty_results
    if sum(tool.result_empty for tool in run.tools) < needed:
        return {}
    groups: dict[int, list[ToolStep]] = {}
    # A search that the program makes belongs to the model call that comes next.
    next_call = None
    for step in reversed(run.record.steps):
        if isinstance(step, ModelStep):
            next_call = step.seq
        elif step.succeeded and searches(step):
            conversation = run.conversation.get(step.asked_by or next_call or 0)
            if conversation is not None:
                groups.setdefault(conversation, []).append(step)
    found: dict[str, list[ToolStep]] = {}
    for tools in groups.values():
        for name, tries in _tries(tools[::-1]).items():
            hits = [at for at, each in enumerate(tries) if not all(t.result_empty for t in each)]
            empty = tries[hits[-1] + 1 :] if hits else tries
            if len(empty) >= needed and len(empty) > len(hits):
                found.setdefault(name, []).extend(tool for each in empty for tool in each)
    return found


def empty_result(run: RunIndex) -> Iterator[DraftFinding]:
    for name, tools in _empty_searches(run).items():
        queries = count(len({tool.input_hash for tool in tools}), "query", "different queries")
        yield DraftFinding(
            "empty_result",
            "tool",
            tools,
            f"{quoted(name)} returned nothing {times(len(tools))} in a row, for {queries}.",
            f"Call {quoted(name)} with a query that must match, to see whether its index, filter"
            " or user id is wrong.",
            run.cost_of_rounds(tools),
            name,
        )
