"""Reads a trace with Perfetto's own definitions, checks its structure, and prints what it holds as JSON."""

import collections
import json
import sys
from pathlib import Path
from typing import Any

from perfetto.protos.perfetto.trace import perfetto_trace_pb2 as schema

Packet, Event = schema.TracePacket, schema.TrackEvent


def annotations(event: Any) -> dict[str, Any]:
    return {each.name: getattr(each, each.WhichOneof("value")) for each in event.debug_annotations}


def main() -> None:
    trace = schema.Trace.FromString(Path(sys.argv[1]).read_bytes())
    size = trace.ByteSize()
    trace.DiscardUnknownFields()
    assert trace.ByteSize() == size, "a field is not one of Perfetto's"

    tracks: dict[int, Any] = {}
    names: dict[int, dict[int, str]] = {}
    events: list[tuple[int, str, Any]] = []
    for packet in trace.packet:
        sequence = packet.trusted_packet_sequence_id
        assert sequence > 0
        if packet.sequence_flags & Packet.SEQ_INCREMENTAL_STATE_CLEARED:
            names[sequence] = {}
        names[sequence].update((each.iid, each.name) for each in packet.interned_data.event_names)
        if packet.HasField("track_descriptor"):
            assert packet.track_descriptor.parent_uuid in (0, *tracks)
            tracks[packet.track_descriptor.uuid] = packet.track_descriptor
        if packet.HasField("track_event"):
            event = packet.track_event
            assert event.track_uuid in tracks and packet.HasField("timestamp")
            assert not event.name_iid or packet.sequence_flags & Packet.SEQ_NEEDS_INCREMENTAL_STATE
            events.append((packet.timestamp, names[sequence][event.name_iid] if event.name_iid else event.name, event))

    stacks: dict[int, list[dict[str, Any]]] = collections.defaultdict(list)
    counters: dict[str, list[float]] = collections.defaultdict(list)
    slices, instants = [], []
    for time, name, event in sorted(events, key=lambda each: each[0]):
        stack = stacks[event.track_uuid]
        if event.type == Event.TYPE_SLICE_BEGIN:
            is_outermost = all(frame["name"] != name for frame in stack)
            is_call = "resumed" not in event.categories
            begun = {"name": name, "start_ns": time, "self_ns": 0, "is_outermost": is_outermost, "is_call": is_call}
            stack.append(begun | annotations(event))
        elif event.type == Event.TYPE_SLICE_END:
            ended = stack.pop() | annotations(event)
            ended["wall_ns"] = time - ended["start_ns"]
            ended["self_ns"] += ended["wall_ns"]
            for caller in stack[-1:]:
                caller["self_ns"] -= ended["wall_ns"]
            slices.append(ended)
        elif event.type == Event.TYPE_INSTANT:
            instants.append({"name": name, "under": [frame["name"] for frame in stack[-1:]]})
        else:
            assert event.type == Event.TYPE_COUNTER and tracks[event.track_uuid].HasField("counter")
            counters[tracks[event.track_uuid].name].append(event.double_counter_value)
    assert not any(stacks.values()), "a slice never ends"
    processes = [[each.process.pid, each.process.process_name] for each in tracks.values() if each.HasField("process")]
    json.dump({"slices": slices, "instants": instants, "counters": counters, "processes": processes}, sys.stdout)


main()
