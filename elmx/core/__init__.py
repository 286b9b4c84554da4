"""The mathematics of an Extreme Learning Machine, written once against the backend interface.

    H = g(XW + b)                 `hidden_layer`
    HᵀH and HᵀY                   `normal_equations`
    β = (HᵀH + αI)⁻¹ HᵀY          `ridge`, or `sketch_cg` for many rows
    α                             `alpha_selection`
    FWKELM's feature weights      `bootstrap_weights`

Shapes: n rows, p features, q targets, L hidden nodes, m rows in a block or a sample, and A values of α.
"""
