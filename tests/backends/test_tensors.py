"""PyTorch tensors go in and come out, on their own device."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import elmx
from tests.support.reference import simulate

torch = pytest.importorskip("torch")

X, Y = simulate(300)


@pytest.fixture(params=["cpu", *["cuda"] * torch.cuda.is_available()])
def device(request):
    return torch.device(request.param, 0 if request.param == "cuda" else None)


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32, torch.float16, torch.bfloat16], ids=str)
def test_a_tensor_gives_the_model_of_its_values(device, dtype):
    inputs, targets = (torch.tensor(each, dtype=dtype, device=device, requires_grad=True) for each in (X, Y))
    rows, values = (each.detach().double().cpu().numpy() for each in (inputs, targets))
    model = elmx.ELMRegressor(30, alpha=1e-3, precision="float64", random_state=0)
    expected = model.fit(rows, values).predict(rows)

    predictions = model.fit(inputs, targets, torch.ones(300, device=device)).predict(inputs)
    assert (model.backend_ == "numpy") == (device.type == "cpu")
    assert predictions.device == device
    assert predictions.dtype == (torch.float64 if dtype == torch.float64 else torch.float32)
    assert_allclose(predictions.cpu(), expected, atol=1e-5)
    assert model.score(inputs, targets) == pytest.approx(model.score(rows, values))


def test_a_model_is_a_step_of_a_pipeline(device):
    inputs = torch.tensor(X, dtype=torch.float32, device=device)
    features = torch.nn.Linear(X.shape[1], 8, device=device)(inputs)
    model = elmx.ELMRegressor(random_state=0).fit(features, torch.tensor(Y[:, 0]))
    lower, upper = model.predict_interval(features)
    assert torch.nn.Linear(2, 1, device=device)(torch.stack([lower, upper], 1)).shape == (300, 1)
    assert ((lower <= model.predict(features)) & (model.novelty(features) < 10)).all()


def test_labels_and_probabilities_are_tensors(device):
    inputs, labels = (
        torch.tensor(X, device=device),
        torch.tensor(np.where(X[:, 0] > 0.5, 7, 3), device=device),
    )
    model = elmx.ELMClassifier(30, alpha=1e-3, random_state=0)
    model.partial_fit(inputs, labels, classes=labels.unique())
    assert model.predict(inputs).dtype == torch.int64
    assert_array_equal(model.predict(inputs).cpu(), model.predict(X))
    assert_allclose(model.predict_proba(inputs).cpu(), model.predict_proba(X), atol=1e-9)
    assert model.score(inputs, labels) > 0.9


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("name", ["cupy", "jax"])
def test_a_cuda_tensor_is_shared_without_a_copy(name):
    from elmx.backends.tensors import import_tensor

    tensor = torch.tensor(X, device="cuda")
    assert torch.from_dlpack(import_tensor(tensor, name)).data_ptr() == tensor.data_ptr()
    model = elmx.ELMRegressor(30, alpha=1e-3, backend=name).fit(tensor, Y)
    assert_allclose(model.predict(tensor).cpu(), model.predict(X), atol=1e-9)
