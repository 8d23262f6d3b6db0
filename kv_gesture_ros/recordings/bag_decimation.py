"""Removal of the bag messages that affect neither a tick nor a fault check, before decoding."""

from collections.abc import Iterable, Mapping
from itertools import chain

import numpy as np

from kv_gesture_ros.recordings.decimation import (
    MAX_STREAM_LAG_NS,
    Mask,
    SampleDecimator,
    StreamBatch,
)
from kv_gesture_ros.recordings.storage.base import Channel
from kv_gesture_ros.recordings.storage.row_block import Row, RowBlock, regroup_blocks
from kv_gesture_ros.recordings.tf_decimation import TransformDecimator
from kv_gesture_ros.serialization.bulk import BULK_TYPES, parse_messages
from kv_gesture_ros.serialization.decoder import TF_STARTUP_DELAY_NS
from kv_gesture_ros.signals.messages import IMAGE_TYPES, JAW_TYPE, TF_TYPE
from kv_gesture_ros.signals.profile import Profile
from kv_gesture_ros.signals.samples import JAW_KEYS, POSE_KEYS, IndexArray

BATCH_ROW_COUNT = 32768
MAX_TF_BATCH_ROW_COUNT = 8192  # a /tf message can have kilobytes

type _Streams = dict[tuple[str, str], list[int]]  # channel ids by topic and type


class MessageDecimator:
    """Filters the rows of a bag for one profile and tick period.

    Args:
        profile: The profile with which the messages will be decoded.
        period: Tick period in nanoseconds.
    """

    def __init__(self, profile: Profile, period: int) -> None:
        self._samples = SampleDecimator(profile, period)
        self._transforms = TransformDecimator(profile)
        topics = {key: (topic or "").lstrip("/") for key, topic in profile.topics}
        self._pose_topics = {topics[POSE_KEYS[arm]] for arm in profile.arms}
        self._jaw_topics = {topics[key] for key in JAW_KEYS}
        self._base_topics = {topics["left_base"], topics["right_base"]}

    def filter_rows(
        self, blocks: Iterable[Iterable[Row]], channels: Mapping[int, Channel]
    ) -> Iterable[Row]:
        """Drop the redundant rows.

        Args:
            blocks: All the rows that will be decoded, in order of arrival.
            channels: Their channels, by id.

        Returns:
            The remaining rows. With a camera, all rows: a batch of images would be too large.
        """
        streams: _Streams = {}
        ids: dict[str, list[int]] = {"tf": [], "tf_static": [], "base": [], "other": []}
        for channel_id, channel in channels.items():
            topic = channel.topic.lstrip("/")
            if channel.type == TF_TYPE:
                ids["tf_static" if topic.endswith("_static") else "tf"].append(channel_id)
            elif topic in self._base_topics:
                ids["base"].append(channel_id)
            elif topic in self._pose_topics | self._jaw_topics:
                streams.setdefault((topic, channel.type), []).append(channel_id)
            else:
                ids["other"].append(channel_id)
        if not (
            self._samples.is_applicable
            and self._pose_topics <= {topic for topic, _ in streams}
            and all(type_name in BULK_TYPES for _, type_name in streams)
            and not any(channel.type in IMAGE_TYPES for channel in channels.values())
        ):
            return chain.from_iterable(blocks)
        row_count = min(BATCH_ROW_COUNT, MAX_TF_BATCH_ROW_COUNT) if ids["tf"] else BATCH_ROW_COUNT
        batches = regroup_blocks(blocks, row_count)
        return chain.from_iterable(self._filter_batch(batch, streams, ids) for batch in batches)

    def _filter_batch(
        self, batch: RowBlock, stream_ids: _Streams, ids: Mapping[str, list[int]]
    ) -> RowBlock:
        masks = {kind: _match_channels(batch.channel_ids, members) for kind, members in ids.items()}
        streams = _parse_streams(batch, stream_ids)
        timing = self._samples.check_timing(len(batch), streams)
        pose_streams = [stream for stream in streams or () if stream.is_pose]

        self._transforms.add_static_messages(
            map(batch.get_payload, np.flatnonzero(masks["tf_static"]).tolist())
        )
        links = None
        if timing and ids["tf"]:
            poses = [batch.get_payload(stream.indices[0]) for stream in pose_streams]
            links = self._transforms.parse_links(batch, masks["tf"], poses, timing)
            timing = None if links is None else timing
        is_required = masks["other"]
        if timing and not timing.previous_stamp and (ids["tf"] or ids["tf_static"] or ids["base"]):
            end = timing.newest_stamps[0] + TF_STARTUP_DELAY_NS + MAX_STREAM_LAG_NS
            is_required |= timing.newest_stamps <= end

        is_kept = self._samples.select_samples(streams, timing, is_required)
        if is_kept is None or timing is None:
            return batch
        is_kept |= masks["tf_static"] | masks["base"]
        if links is not None:
            pose_stamps = [stream.stamps[is_kept[stream.indices]] for stream in pose_streams]
            for link in links:
                is_kept[link.select_indices(pose_stamps, timing.previous_stamp)] = True
        return batch.select_rows(np.flatnonzero(is_kept))


def _parse_streams(batch: RowBlock, stream_ids: _Streams) -> list[StreamBatch] | None:
    streams = []
    for (_, type_name), ids in stream_ids.items():
        indices = np.flatnonzero(_match_channels(batch.channel_ids, ids))
        if not len(indices) and type_name == JAW_TYPE:
            continue  # a jaw may be published on change
        matrix = batch.stack_payloads(indices)
        if matrix is None or (table := parse_messages(matrix, type_name)) is None:
            return None
        streams.append(StreamBatch(indices, *table, is_pose=type_name != JAW_TYPE))
    return streams


def _match_channels(channel_ids: IndexArray, selected_ids: list[int]) -> Mask:
    mask = np.zeros(len(channel_ids), bool)
    for channel_id in selected_ids:  # `np.isin` takes twenty times as long for a few ids
        mask |= channel_ids == channel_id
    return mask
