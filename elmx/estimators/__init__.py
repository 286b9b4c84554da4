"""The scikit-learn classes. Each validates its parameters, creates a trainer, and keeps one `FittedModel`.

pandas, `sklearn.metrics` and `sklearn.model_selection` are imported where they are used: together they take
longer to load than most fits take to run.
"""
