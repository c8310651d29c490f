"""scikit-learn's scorers and common preprocessing, on the rows of all ranks."""

from ._encoders import OneHotEncoder, OrdinalEncoder
from ._imputer import SimpleImputer
from ._scaler import StandardScaler
from ._scorers import get_scorer, get_scorer_names

__all__ = ["OneHotEncoder", "OrdinalEncoder", "SimpleImputer", "StandardScaler", "get_scorer", "get_scorer_names"]
