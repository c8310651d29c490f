"""Follows what one thread trains inside a context, and keeps it in step with the other ranks."""

import contextlib
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import xgboost

from .. import _agreement
from .._comm import Comm
from .._errors import Error, MismatchError, UnsupportedError
from . import _matrices, _parameters
from ._metrics import Evals, Evaluation
from ._route import Phase, Route
from ._training import Training

# A loop over Booster.update never says when it is done, so its model waits to be compared. Each holds binned rows.
_MOST_UNFINISHED = 16


class Session:
    """Every method but `fail` is a collective."""

    def __init__(self, comm: Comm, route: Route) -> None:
        self.comm, self.route = comm, route
        self._unfinished: dict[xgboost.Booster, Training] = {}
        self._in_round: Training | None = None
        self._rounds = 0
        self._failure: Error | None = None

    def plan(self, arguments: dict[str, Any]) -> None:
        """Compare the arguments of xgboost.train that its Booster will not know."""
        with _agreement.shared_refusal(self.comm):
            terms = _parameters.of_train(arguments, self.route)
            _matrices.check_evaluation_sets(arguments["dtrain"], arguments["evals"])
        _agreement.agree(self.comm, "call xgboost.train", terms)

    @contextlib.contextmanager
    def round(self, booster: xgboost.Booster, matrix: xgboost.DMatrix, custom_objective: bool) -> Iterator[Training]:
        """Surround a call of update or boost, of which one may call the other."""
        if not isinstance(matrix, xgboost.DMatrix):
            raise TypeError(f"the training matrix is a {type(matrix).__name__}; give a DMatrix")
        if self._in_round is not None:
            yield self._in_round
            return
        rounds_before = self._rounds
        with _stopping_together():
            self._in_round = self._training_of(booster, matrix, custom_objective)
            try:
                yield self._in_round
            finally:
                self._in_round = None
        if self._rounds == rounds_before:
            raise self._unknown_release()

    def _training_of(self, booster: xgboost.Booster, matrix: xgboost.DMatrix, custom_objective: bool) -> Training:
        known = self._unfinished.get(booster)
        if known is not None and known.matrix is matrix:
            return known
        if known is None and len(self._unfinished) == _MOST_UNFINISHED:
            self.finish(next(iter(self._unfinished)))
        self._unfinished[booster] = Training(self.comm, self.route, booster, matrix, custom_objective)
        return self._unfinished[booster]

    def grow_trees(self, function: Callable[..., int], arguments: tuple[Any, ...]) -> int:
        """Make the call of XGBoost's C API that is the round itself, on the matrix with the agreed bins."""
        training = self._in_round
        if training is None:
            raise self._unknown_release()
        agreed = training.agreed.handle
        swapped = [agreed if argument is training.matrix.handle else argument for argument in arguments]
        if not any(argument is agreed for argument in swapped):
            raise self._unknown_release()
        self._rounds += 1
        self.route.train_on(training.layout)
        with training.ready_for_round():
            return self.route.together(Phase.TRAINING, lambda: function(*swapped))

    def _unknown_release(self) -> Error:
        error = UnsupportedError(
            f"XGBoost {xgboost.__version__} made a round in a way that fedcomm does not know, and would see only this "
            "rank's rows; train with xgboost.train or Booster.update, on a release that fedcomm's docs list"
        )
        self.fail(error)
        return error

    def evaluation(self, booster: xgboost.Booster, evals: Evals, custom: Any) -> Evaluation:
        """Return the agreed evaluation, which a Booster in training keeps from round to round."""
        training = self._unfinished.get(booster)
        evaluation = training.evaluation if training else None
        if evaluation is None or not evaluation.covers(evals, custom):
            evaluation = Evaluation(
                self.comm, self.route, booster, evals, custom, training.columns if training else None
            )
        if training:
            training.evaluation = evaluation
        return evaluation

    def finish(self, booster: xgboost.Booster, kept: xgboost.Booster | None = None) -> None:
        """Compare a Booster that has trained, or the model that a callback has kept in its place."""
        self._unfinished.pop(booster, None)
        kept = booster if kept is None else kept
        digest = f"{_parameters.model_checksum(kept)}, best at {kept.attr('best_iteration')}"
        with _stopping_together():
            _agreement.agree_on_model(self.comm, digest)

    def refuse(self, problem: str) -> None:
        with _agreement.shared_refusal(self.comm):
            raise UnsupportedError(problem)

    def fail(self, error: Error) -> None:
        """End the job over a refusal that the other ranks cannot wait for. Any thread may call this."""
        self._failure = error
        self.comm.abort(str(error))

    def raise_failure(self) -> None:
        if self._failure is not None:  # the thread that raised it may have told nobody
            raise self._failure

    def close(self) -> None:
        self.raise_failure()
        for booster in list(self._unfinished):
            self.finish(booster)
        if self._rounds == 0 and self.route.sums_only:
            warnings.warn(
                "XGBoost made no round inside this CommunicatorContext; whatever a worker process trained saw only "
                "this rank's rows",
                stacklevel=1,
            )


@contextlib.contextmanager
def _stopping_together() -> Iterator[None]:
    """Explain the communicator's error when one rank makes another round, and another has finished."""
    try:
        yield
    except MismatchError as error:
        if "ranks disagree" not in str(error):
            raise
        raise MismatchError(
            f"the ranks are out of step, as when one stops early; give all the same rounds and callbacks ({error})",
            error.rank,
        ) from None
