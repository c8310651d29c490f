"""The built-in trainer, as scikit-learn estimators. It trains the same model as the command, and can share its job."""

from ._estimators import Classifier, Regressor, load_model
from ._study import cv, describe
from ._task import DataWarning

__all__ = ["Classifier", "DataWarning", "Regressor", "cv", "describe", "load_model"]
