"""What the classifier and the regressor share: parameters, fitting and the model."""

import base64
import dataclasses
import functools
import itertools
import os
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import numpy.typing as npt
from sklearn.base import BaseEstimator, is_classifier
from sklearn.utils.validation import check_is_fitted

from .._errors import InvalidError
from .._library import whole
from . import _privacy, _task
from ._columns import Table, word
from ._model import Model, PathLike
from ._parameters import Parameters
from ._rows import GroupColumn, Rows

if TYPE_CHECKING:
    import xgboost


def python_names(parameters: Mapping[str, Any]) -> dict[str, Any]:
    """Accept `lambda`, the one flag whose name cannot be a parameter's."""
    if {"lambda", "reg_lambda"} <= parameters.keys():
        raise InvalidError("lambda and reg_lambda are one parameter; give one of them")
    return {"reg_lambda" if name == "lambda" else name: value for name, value in parameters.items()}


def flag_name(name: str) -> str:
    return "lambda" if name == "reg_lambda" else name.replace("_", "-")


def texts(name: str, value: Any, table: Table) -> list[str]:
    """Spell a parameter's value as the texts of a flag."""
    places = dict(enumerate(table.names))
    if isinstance(value, Mapping):
        return [f"{places.get(key, key)}={word(part)}" for key, part in value.items()]
    if name == "monotone" and isinstance(value, str):
        return value.split(",")
    if isinstance(value, os.PathLike):
        return [os.fsdecode(value)]
    values = list(value) if isinstance(value, Iterable) and not isinstance(value, str | bytes) else [value]
    if name == "categorical":
        if any(isinstance(part, bool | np.bool_) for part in values):
            raise InvalidError("categorical takes no mask; give the columns' names or positions")
        values = [places.get(part, part) for part in values]
    return [word(part) for part in values]


def _taking_lambda(cls: Any) -> Any:
    generated = cls.__init__

    @functools.wraps(generated)
    def initialise(self: Any, **parameters: Any) -> None:
        generated(self, **python_names(parameters))

    cls.__init__ = initialise
    return cls


@_taking_lambda
@dataclasses.dataclass(kw_only=True, eq=False, repr=False)
class Estimator(Parameters, BaseEstimator):  # type: ignore[misc]
    ledger: Any = None
    budget: float | None = None
    threads: int | None = None
    verbose: bool | None = None
    allow_report: bool = False

    # Not a parameter: the column that held the groups in the cv which made this estimator.
    _groups = GroupColumn()

    def set_params(self, **parameters: Any) -> Self:
        super().set_params(**python_names(parameters))
        return self

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def __sklearn_clone__(self) -> Any:
        """Keep the initial model, which cloning would leave unfitted, and the column of groups."""
        clone = super().__sklearn_clone__()
        clone.init_model = self.init_model
        if self._groups.name:
            clone._groups = self._groups
        return clone

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_model")

    def save_model(self, path: PathLike) -> None:
        """Write the file that `fedcomm train --model` would. It replaces an earlier one whole, or not at all."""
        self._fitted().save(path)

    def to_xgboost(self) -> "xgboost.Booster":
        """Return the model as XGBoost's."""
        import xgboost

        return xgboost.Booster(model_file=bytearray(self._fitted().file))

    def _fitted(self) -> Model:
        check_is_fitted(self)
        return self._model

    def _initial(self) -> Model | None:
        if isinstance(self.init_model, Estimator):
            return self.init_model._fitted()
        if not isinstance(self.init_model, str | os.PathLike | None):
            raise InvalidError("init_model takes a model's path, or a fitted estimator of fedcomm.boost")
        return None if self.init_model is None else Model.load(self.init_model)

    def _request(self, command: str, names: dict[str, str], given: dict[str, list[str]]) -> dict[str, Any]:
        named = {role: [name] for role, name in names.items() if role != "groups"}
        threads = 0 if self.threads is None else whole("threads", self.threads)
        return {"command": command, "classifies": is_classifier(self), "params": given | named, "threads": threads}

    def _given(self, table: Table) -> dict[str, list[str]]:
        given = {}
        for field in dataclasses.fields(Parameters):
            value = getattr(self, field.name)
            if value is None or field.name == "init_model":
                continue
            spelled = texts(field.name, value, table)
            if field.default is None or spelled != [word(field.default)]:
                given[flag_name(field.name)] = spelled
        return given

    def _train(
        self, X: Any, arguments: dict[str, Any], eval_set: Any = None, search: dict[str, Any] | None = None
    ) -> dict[str, Any]:
        """Train, or cross-validate if there is a search. Keep the model if one comes of it."""
        private = _privacy.asked(self.epsilon, self.delta, self.colluders)
        with _task.party() as comm:
            with _task.preparing(comm, private):
                initial = self._initial()
                rows = self._training_rows(X, arguments, initial)
                labels = self._own_labels(rows)
                sets = [rows] if eval_set is None else [rows, rows.validation(eval_set)]
                request = self._request("cv" if search else "train", rows.names, self._given(rows.table))
                request |= _privacy.ledger_request(self.ledger, self.budget)
                request["allowReport"] = self.allow_report is True
                if search:
                    request |= search | {"plan": search["plan"] | {"group": rows.names.get("groups", "")}}
            columns = itertools.chain.from_iterable(each.columns(is_classifier(self)) for each in sets)
            result: dict[str, Any] = _task.together(comm, request, initial, columns, self.verbose, private)
        if "file" in result:
            self._keep(Model(base64.b64decode(result["file"])), rows.table.names, result["columns"], rows.table.named)
            self._keep_classes(result["labels"], labels, getattr(rows.values("label"), "dtype", None))
            self.metrics_, self.history_ = result["metrics"], result["history"]
        return result

    def _training_rows(self, X: Any, arguments: dict[str, Any], initial: Model | None) -> Rows:
        if arguments["y"] is None and self.label is None:
            raise InvalidError(
                f"{type(self).__name__} requires y to be passed, but the target y is None; give y, "
                "or name a column of X in label"
            )
        earlier = initial.about if initial else {}
        names = {role: getattr(self, role) for role in ("label", "weight", "exposure", "event")}
        for role in ("exposure", "event"):
            if names[role] is None and arguments.get(role) is None:
                names[role] = earlier.get(role)
        table = Table(X, earlier.get("features"))
        left_out = self._groups.find_in(table)
        if isinstance(arguments.get("groups"), str):
            names["groups"], arguments = arguments["groups"], arguments | {"groups": None}
            self._groups = GroupColumn(names["groups"], len(table.names))
        return Rows(table, names, arguments, left_out=left_out)

    def _own_labels(self, rows: Rows) -> list[Any]:
        return []

    def _keep_classes(self, spelled: dict[str, str], own: list[Any], dtype: Any) -> None:
        pass

    def _keep(self, model: Model, names: list[str], features: list[str], named: bool) -> None:
        """`names` are the columns of X, and `features` those of them that the model has, in its own order."""
        self._model, self._names, self._named = model, names, named
        shares = dict(zip(features, model.about["importance"], strict=True))
        self.feature_importances_ = np.array([shares.get(name, 0.0) for name in names])
        self.n_features_in_ = len(names)
        self.rounds_: int = model.about["rounds"]
        self.privacy_: dict[str, Any] | None = model.about["privacy"]
        self.__dict__.pop("feature_names_in_", None)
        if named:
            self.feature_names_in_ = np.array(names, object)

    def _table(self, X: Any) -> Table:
        """Match columns by name if both X and the training rows have names, and otherwise by position."""
        self._fitted()
        table = Table(X)
        if table.named and (self._named or set(self._names) <= set(table.names)):
            return table
        if len(table.names) != len(self._names):
            raise InvalidError(
                f"X has {len(table.names)} features, but {type(self).__name__} is expecting "
                f"{len(self._names)} features as input"
            )
        table.names = self._names
        return table

    def _labels(self, X: Any, y: Any) -> Any:
        """Return y, or else the label's column of X."""
        if y is not None:
            return y
        return Rows(self._table(X), {"label": self._model.about["label"]}, {}).values("label")

    def _apply(self, command: str, rows: Rows, out: npt.NDArray[np.float64]) -> Any:
        return _task.alone(self._request(command, rows.names, {}), self._fitted(), rows.columns(), out)
