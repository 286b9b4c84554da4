"""Several ELMs combined: averaged, or each fitted to the residuals of those before it."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

from sklearn.base import clone

from elmx.estimators.base import FitContext
from elmx.estimators.docstrings import inherit_parameter_docs
from elmx.estimators.elm import ELMRegressor
from elmx.estimators.fwkelm import FWKELMRegressor
from elmx.estimators.parameter_validation import (
    validate_choice,
    validate_count,
    validate_list,
    validate_number,
)
from elmx.estimators.regressor import Regressor
from elmx.predictor import Predictor
from elmx.training.ensemble import EnsembleTrainer
from elmx.training.single_layer import LayerTrainer


@inherit_parameter_docs(ELMRegressor)
@dataclass(repr=False, eq=False)
class ELMEnsembleRegressor(Regressor):
    """An ensemble whose members differ in seed and, if requested, in activation.

    Parameters
    ----------
    estimator : ELMRegressor or FWKELMRegressor, optional
        The members take its settings. The default is `ELMRegressor()` for averaging, and one of 100 nodes for
        boosting.
    n_members : int, default=10
        The number of members.
    method : {"average", "boost"}, default="average"
        "boost" fits each member to the residuals of those before it.
    activations : sequence of str, optional
        The members of an ELM ensemble take these in turn.
    learning_rate : float, default=0.5
        The factor on each boosted member but the last.
    random_state : int, Generator or RandomState, optional
        The seed of the first member. Each later one takes the next.

    Attributes
    ----------
    networks_ : list of length n_members
    n_hidden_ : int

    Examples
    --------
    >>> import elmx
    >>> X, Y = elmx.datasets.building_energy()
    >>> model = elmx.ELMEnsembleRegressor(elmx.ELMRegressor(40), n_members=3, random_state=0).fit(X, Y)
    >>> model.n_hidden_
    120
    """

    estimator: Any = None
    _: KW_ONLY
    n_members: int = 10
    method: str = "average"
    activations: Sequence[str] | None = None
    learning_rate: float = 0.5

    def _train(self, context: FitContext) -> tuple[Predictor, None]:
        is_boosted = validate_choice("method", self.method, ("average", "boost")) == "boost"
        learning_rate = validate_number("learning_rate", self.learning_rate, maximum=1)
        members = self._create_members(context, is_boosted)
        return context.fit_model(EnsembleTrainer(members, learning_rate if is_boosted else None))

    def _describe_layer(self) -> str:
        return "learned" if self.estimator is None else str(self.estimator._describe_layer())

    def _create_members(self, context: FitContext, is_boosted: bool) -> list[LayerTrainer]:
        template = ELMRegressor(100 if is_boosted else "auto") if self.estimator is None else self.estimator
        if not isinstance(template, ELMRegressor | FWKELMRegressor):
            raise ValueError(f"estimator must be an ELMRegressor or an FWKELMRegressor; got {template!r}.")
        if template.target_transform is not None or template.loss != "squared":
            raise ValueError(
                f"Set target_transform and loss on the ensemble, not on its estimator; got {template!r}."
            )
        templates = [template]
        if self.activations is not None:
            if not isinstance(template, ELMRegressor):
                raise ValueError(
                    f"activations applies only to an ensemble of ELMRegressor; got {template!r}."
                )
            templates = [
                clone(template).set_params(activation=each)
                for each in validate_list("activations", self.activations)
            ]
        return [
            templates[index % len(templates)]._create_trainer(context.seed + index, context.columns)
            for index in range(validate_count("n_members", self.n_members))
        ]
