"""A fitted router, and its file: arrays of numbers in the safetensors format, which runs no code."""

import json
from dataclasses import dataclass, fields
from pathlib import Path

import msgspec
import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from modelyard.base.files import write_atomically
from modelyard.base.problems import UserError
from modelyard.routing.learning.predictor import Predictor
from modelyard.routing.learning.trials import Trials

_FORMAT, _VERSION = "modelyard-router", "1"


@dataclass(frozen=True)
class FittedRouter:
    models: list[str]
    predictor: Predictor
    trials: Trials  # kept so that a price can be set later, for any aim and any subset of the models


def write_router(router: FittedRouter, file: Path) -> None:
    arrays = {
        it.name: np.ascontiguousarray(
            getattr(part, it.name), np.int32 if it.name == "buckets" else np.float32
        )
        for part in (router.predictor, router.trials)
        for it in fields(part)
    }
    about = {"format": _FORMAT, "version": _VERSION, "models": json.dumps(router.models)}
    write_atomically(file, save(arrays, about))


def read_router(file: Path) -> FittedRouter:
    """Raises UserError."""
    try:
        with safe_open(file, "numpy") as opened:
            about = opened.metadata() or {}
            if about["format"] == _FORMAT and about["version"] != _VERSION:
                raise UserError(f"{file} was fitted by a newer modelyard. Upgrade, or fit it again.")
            predictor, trials = (
                {it.name: opened.get_tensor(it.name) for it in fields(part)} for part in (Predictor, Trials)
            )
        router = FittedRouter(json.loads(about["models"]), Predictor(**predictor), Trials(**trials))
        _check(router)
    except OSError as error:
        raise UserError(f"The fitted router {file} cannot be read: {error}.") from error
    except (SafetensorError, LookupError, TypeError, ValueError) as error:
        raise UserError(
            f"{file} is not a fitted router, or is damaged. Make one with `modelyard route fit`."
        ) from error
    return router


def _check(router: FittedRouter) -> None:
    predictor, trials, width = router.predictor, router.trials, len(router.models)
    shapes = {getattr(trials, it.name).shape for it in fields(trials)}
    if (
        len(set(msgspec.convert(router.models, list[str]))) != width
        or shapes != {(len(trials.scores), width)}
        or not len(trials.among(range(width)).scores)
        or not len(predictor.rarity) == len(predictor.term_weights) == len(predictor.buckets) + 1
        or not all(np.isfinite(getattr(predictor, it.name)).all() for it in fields(predictor))
        or not all(scale[1].all() for scale in (predictor.count_scale, predictor.summary_scale))
        or any(each.shape != (width,) or not np.isfinite(each).all() for each in predictor.predict("Hello"))
    ):
        raise ValueError("the arrays do not fit each other")
