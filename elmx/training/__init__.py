"""From a dataset to a `Predictor`.

`pipeline.fit_model` runs every fit. Each kind of model supplies a trainer: `single_layer` for the ELM and
FWKELM, and `kernel`, `ensemble` and `cross_validation` for the others. `online` continues a model by batches.
"""
