"""Predicts with a model of `fedcomm train`, using XGBoost and pandas alone.

python examples/python/predict_with_xgboost.py model.json examples/data/site-2.csv
"""

import json
import sys

import pandas as pd
import xgboost


def spell(cell: str) -> str | float:
    """Give one value for all spellings of a number or a name."""
    cell = " ".join(cell.lower().split())
    try:
        return float({"true": "1", "false": "0"}.get(cell, cell))
    except ValueError:
        return cell


booster = xgboost.Booster(model_file=sys.argv[1])
text = pd.read_csv(sys.argv[2], dtype=str, keep_default_na=False).rename(columns=str.strip)
categories = json.loads(booster.attr("fedcomm_categories") or "{}")
schema = json.loads(booster.attr("fedcomm_schema") or '{"columns": []}')
missing = {column["name"]: column.get("missing", []) for column in schema["columns"]}

# XGBoost knows neither the schema's codes for missing values nor the spellings of a category.
rows = text[booster.feature_names].map(spell).astype(object)
for name in rows:
    cells = rows[name].mask(rows[name].isin([spell(code) for code in missing.get(name, [])]))
    if name in categories:
        cells = cells.map({spell(category): code for code, category in enumerate(categories[name])})
    rows[name] = pd.to_numeric(cells, errors="coerce")

predictions = booster.inplace_predict(rows.to_numpy("float32"))
print(predictions[:3], booster.attr("fedcomm_classes"))
