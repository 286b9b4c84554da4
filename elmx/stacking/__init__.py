"""The automatic model: several kinds of network, stacked by their errors on held-out rows.

`trainer` is the plan. It fits each base learner on each fold: `ridge_learners` take one solve, `boosting`
adds layers from the `rbf_sampler` and the `rule_sampler`, `local_learner` adds fine detail on large tables,
and `gaussian_process_learner` suits smooth simulations. `blending` gives each its weight. `power_selection`
first selects a transform of the targets.
"""
