"""A tracker's anchor as bytes, so that a study resumes exactly and without a fit."""

import io
import zipfile

import numpy as np
import torch

from torchkb.engine import model_choice
from torchkb.engine.tracker import Stage, Tracker

VERSION = "3"  # raise it when a snapshot's meaning changes: others are ignored


def dump(tracker: Tracker) -> bytes:
    """NumPy's .npz of the anchor's `state_dict`, and the `kinds` of effect in time that it has."""
    state = tracker.anchor.model.state_dict()
    arrays = {name: tensor.cpu().numpy() for name, tensor in state.items()}
    np.savez(file := io.BytesIO(), kinds=model_choice.kinds_of(tracker.anchor.model), **arrays)
    return file.getvalue()


def load(tracker: Tracker, count: int, arrays: bytes) -> Tracker:
    """`tracker`, anchored at its first `count` results. The results alone serve if that fails."""
    try:
        if count in range(1, len(tracker.results) + 1):
            device = tracker.results.X.device
            with np.load(io.BytesIO(arrays), allow_pickle=False) as file:
                saved = dict(file)
            kinds = saved.pop("kinds").tolist()
            specification = model_choice.with_kinds(tracker.specification, kinds)
            model = model_choice.build(specification, tracker.searched[:count], tracker.fit_at)
            model.load_state_dict({k: torch.from_numpy(v).to(device) for k, v in saved.items()})
            return tracker.anchored(Stage(model, count))
    except (EOFError, KeyError, OSError, RuntimeError, TypeError, ValueError, zipfile.error):
        pass
    return tracker.anchored(
        Stage(model_choice.build(tracker.specification, tracker.results[:0]), 0)
    )
