"""A model's uncertainty: its extrapolation guard, its prediction intervals and its probabilities.

Each is fitted on the host, from a bounded sample and its out-of-fold predictions. Each is evaluated by
formulas that take `ops`, an array namespace or an export's tracer, so they are written once for both.
"Skill" is 1 − MSE / the MSE of predicting the training mean, on the shifted splits of docs/accuracy.md.
"""
