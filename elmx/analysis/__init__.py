"""Model comparison and explanation.

Only the estimators' public methods are called here, so any scikit-learn model is accepted.
"""
