"""The planner over random DAGs, with calls that end in any order and any way, and are stored between turns."""

from hypothesis import given, settings
from hypothesis import strategies as st

from reach_base import exact_json
from registry.manifests.kinds.workflows import definition_problems
from registry.snapshot.flows import Flow
from routing.calls.errors import Failure
from routing.workflows import reports
from routing.workflows.admin.graph import HEIGHT, WIDTH, layout
from routing.workflows.planner import Planner
from routing.workflows.progress import Progress, Role, key_of
from routing.workflows.values import Values

ERROR = Failure("broke", "It broke.", "", "service").as_json()
# A status, and what it did. `unknown` is resolved later.
ENDS = [("success", "applied")] * 9 + [("failed", "none"), ("failed", "applied"), ("unknown", "unknown")]


@st.composite
def graphs(draw):
    """Steps in any order, and for each the ones that it must follow."""
    steps, after = [], {}
    for number in range(draw(st.integers(1, 9))):
        name, earlier = f"s{number}", st.lists(st.sampled_from(sorted(after)), max_size=2) if after else st.just([])
        read, needs = draw(earlier), draw(earlier)
        entry = {"id": name, "capability": "do", "params": {each: f"${{{each}}}" for each in read}, "needs": needs}
        undo = {"compensate": {"capability": "undo", "params": {}}}
        for extra in draw(st.sets(st.sampled_from(range(7)), max_size=3)):
            entry |= [
                *[undo] * 2,
                {"optional": True},
                {"when": draw(st.sampled_from(["true", "false"]))},
                {"for_each": list(range(draw(st.integers(0, 3))))},
                {"on_error": {"capability": "other"}},
                {"on_error": {"capability": "other", **undo}},
            ][extra]
        steps.append(entry)
        after[name] = {*read, *needs}
    return draw(st.permutations(steps)), after


class Simulation:
    def __init__(self, steps, after, choose):
        self.flow, self.after, self.choose = Flow({"steps": steps}), after, choose
        self.entries = {entry["id"]: entry for entry in steps}
        self.progress, self.started, self.applied, self.undone = Progress(), [], [], []
        self.trace = reports.Trace(self.flow, self.progress)

    def run(self):
        while self.turn() or self.progress.open_records():
            if self.choose(range(40)) == 39:
                self.progress.cancelled_by = "ann"
            for _ in range(self.choose([1, 1, 2])):
                if records := self.progress.open_records():
                    self.end(self.choose(records))

    def turn(self):
        """The same process goes on with what it has kept, or another reads what was stored."""
        read = Progress.of(exact_json.loads(exact_json.dumps(self.progress.as_json())))
        fresh_trace = reports.Trace(self.flow, read)
        assert (read, fresh_trace.as_json()) == (self.progress, self.trace.as_json())
        if self.choose([False, False, True]):
            self.progress, self.trace = read, fresh_trace
        progress = self.progress
        values = Values(self.flow, progress, {}, lambda record: record.key)
        starts = Planner(self.flow, progress, values, 1000, lambda name: True, 0).plan()
        for start in starts:
            self.check(start)
            self.started.append(start.record.key)
            progress.add(start.record)
        return starts

    def check(self, start):
        record, progress = start.record, self.progress
        assert record.key not in self.started and not progress.is_paused
        if record.role == Role.UNDO:
            assert progress.failure and not progress.open_records()
            self.undone.append((record.step, record.item))
            return
        assert not progress.failure and progress.cancelled_by is None
        assert not any(each.step in self.after[record.step] for each in progress.open_records())
        assert self.after[record.step] <= progress.outcomes.keys()
        for name, value in start.params.items():
            given = [each.key for each in progress.latest_records(name) if each.status == "success"]
            assert (value if "for_each" in self.entries[name] else [value]) == given
        if record.role == Role.ALTERNATIVE:
            assert progress.records[key_of(record.step, record.item)].side_effect == "none"

    def end(self, record):
        if record.status == "unknown":
            record.side_effect = self.choose(["applied", "none"])
        else:
            record.status, record.side_effect = self.choose(ENDS)
        record.waits = [{"needs": "resolution"}] if record.is_open else []
        record.error = None if record.is_done else ERROR
        self.progress.add(record)
        if record.side_effect == "applied" and record.role != Role.UNDO:
            self.applied.append(record)

    def has_compensation(self, record):
        entry = self.entries[record.step]
        return "compensate" in (entry["on_error"] if record.role == Role.ALTERNATIVE else entry)


@settings(max_examples=200)
@given(graphs(), st.randoms(use_true_random=True))
def test_no_step_starts_before_its_inputs_and_exactly_what_was_done_is_undone(graph, chance):
    steps, after = graph
    assert definition_problems({"steps": steps}, []) == []
    run = Simulation(steps, after, chance.choice)

    run.run()

    progress = run.progress
    statuses = {line["status"] for line in reports.Trace(run.flow, progress).as_json()["steps"]}
    assert statuses.isdisjoint({"running", "pending", "unknown"})
    if not progress.failure:
        assert (progress.outcomes.keys(), run.undone) == (after.keys(), [])
        return
    undoable = [record for record in run.applied if run.has_compensation(record)]
    assert run.undone == [(record.step, record.item) for record in reversed(undoable)]
    undos = {record.key: progress.records.get(key_of(record.step, record.item, Role.UNDO)) for record in run.applied}
    left = {key for key, undo in undos.items() if not (undo and undo.is_done)}
    error = reports.error_of(run.flow, progress)[1]
    assert (set(error.get("not_undone", ())), error["side_effect"]) == (left, "applied" if left else "none")


@settings(max_examples=40)
@given(graphs())
def test_a_drawn_step_is_below_those_it_follows_and_beside_no_other(graph):
    steps, after = graph
    placed = layout(Flow({"steps": steps}).after)

    for name, (x, y) in placed.corners.items():
        assert 0 <= x <= placed.width - WIDTH and 0 <= y <= placed.height - HEIGHT
        assert all(placed.corners[other][1] + HEIGHT < y for other in after[name])
        assert [other for other, (a, b) in placed.corners.items() if b == y and abs(a - x) < WIDTH] == [name]
