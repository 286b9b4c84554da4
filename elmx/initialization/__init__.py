"""Choose the weights W and biases b of a hidden layer, on the host, from a bounded sample of rows.

`random_layer` never sees the targets. `supervised_layer`, the default, does. A seed means one layer on every
backend, and no node lies at a training row, so a model reveals none.
"""
