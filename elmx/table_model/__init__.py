"""`TableModel`: an estimator together with the schema of a table, which is what `elmx fit` saves.

`model` is the entry point. It reads the rows through `training_table`, scores held-out rows in `validation`
(with `splits` and `dependence`), and writes results through `prediction_columns`.
"""
