"""Sparse tensors live on the device, and compute through the fallback."""

import copy
import io

import pytest
import torch
from torch import nn

import tenun.torch  # noqa: F401

pytestmark = pytest.mark.filterwarnings("ignore:tenun runs", "ignore:Sparse")

MATRIX = torch.tensor([[0, 2.0, 0, -1], [0, 0, 0, 0], [3, 0, 0, 4], [0, 5, 0, 0]])
DENSE = torch.arange(12.0).view(4, 3)
LAYOUTS = {
    "coo": lambda x: x.to_sparse(),
    "rows": lambda x: x.to_sparse(1),
    "csr": lambda x: x.to_sparse_csr(),
    "csc": lambda x: x.to_sparse_csc(),
    "bsr": lambda x: x.to_sparse_bsr(2),
}


def assert_as_on_cpu(program):
    results = []
    for device in ("tenun", "cpu"):
        torch.manual_seed(0)
        results.append(program(device))
    assert all(x.device.type == "tenun" for x in results[0])
    torch.testing.assert_close([x.cpu() for x in results[0]], list(results[1]))


@pytest.mark.parametrize("make", LAYOUTS.values(), ids=LAYOUTS)
def test_moving_copying_and_saving_need_no_fallback(make, monkeypatch):
    monkeypatch.setenv("TENUN_FALLBACK", "error")

    def program(device):
        x = make(MATRIX).to(device)
        torch.save(x, file := io.BytesIO())
        assert "nnz=" in repr(x)
        return x, x.clone(), x.double(), x.detach(), x.values(), torch.load(io.BytesIO(file.getvalue()))

    assert_as_on_cpu(program)


@pytest.mark.parametrize("make", LAYOUTS.values(), ids=LAYOUTS)
def test_conversions_and_arithmetic(make):
    def program(device):
        x = make(MATRIX.to(device))
        return x, x.to_dense(), x * 2, x.sin(), x.t() if x.dense_dim() == 0 else -x, x.sum(), torch.zeros_like(x)

    assert_as_on_cpu(program)


@pytest.mark.parametrize("layout", ["coo", "csr"])
def test_products_with_dense_matrices_have_gradients(layout):
    def program(device):
        x, dense = LAYOUTS[layout](MATRIX).to(device).requires_grad_(), DENSE.clone().to(device).requires_grad_()
        product = torch.sparse.mm(x, dense)
        product.square().sum().backward()
        return product, x.detach() @ dense, (x + x).detach(), x.grad, dense.grad

    assert_as_on_cpu(program)


@pytest.mark.parametrize("layout", ["coo", "csr"])
def test_writes_reach_the_tensor_and_its_values(layout):
    def program(device):
        x = LAYOUTS[layout](MATRIX).to(device)
        values = x.values()
        values.mul_(3)
        x.neg_()
        seen = values.clone()
        x.add_(LAYOUTS[layout](torch.eye(4)).to(device))
        return seen, x

    assert_as_on_cpu(program)


def test_a_model_with_a_sparse_buffer_moves():
    def program(device):
        model = nn.Linear(4, 4)
        model.register_buffer("heads", torch.eye(4, dtype=torch.bool).to_sparse())
        model = copy.deepcopy(model.to(device))
        model.load_state_dict(model.state_dict())
        return model.heads, model(torch.ones(4, device=device))

    assert_as_on_cpu(program)


@pytest.mark.parametrize("kind", [nn.Embedding, nn.EmbeddingBag])
@pytest.mark.parametrize(
    ("optimizer", "options"), [("SGD", {}), ("SGD", {"momentum": 0.9}), ("Adagrad", {}), ("SparseAdam", {})]
)
def test_sparse_gradients_train_a_table(kind, optimizer, options):
    def program(device):
        table = kind(50, 4, sparse=True, padding_idx=9).to(device)
        step = getattr(torch.optim, optimizer)(table.parameters(), lr=0.1, **options)
        for _ in range(2):
            step.zero_grad()
            for rows in ([[3, 3, 7]], [[7, 9, 1]]):
                table(torch.tensor(rows, device=device)).square().sum().backward()
            step.step()
        assert table.weight.grad.is_sparse
        return table.weight.detach(), table.weight.grad.to_dense()

    assert_as_on_cpu(program)


def test_a_product_that_takes_maxima_has_gradients():
    def program(device):
        x, dense = MATRIX.to_sparse_csr().to(device).requires_grad_(), DENSE.clone().to(device).requires_grad_()
        torch.sparse.mm(x, dense, "amax").sum().backward()
        return x.grad, dense.grad

    assert_as_on_cpu(program)


def test_a_tensor_is_added_to_itself():
    assert_as_on_cpu(lambda device: [(x := MATRIX.to_sparse_bsr(2).to(device)).add_(x)])


def test_a_step_that_fails_leaves_sparse_momentum_as_it_was():
    table, row = nn.Embedding(4, 2, sparse=True).to("tenun"), torch.tensor([1]).to("tenun")
    optimizer = torch.optim.SGD(table.parameters(), lr=0.1, momentum=0.5)

    def step(rows):
        optimizer.zero_grad()
        table(rows).sum().backward()
        optimizer.step()

    step(row)
    with pytest.raises(IndexError):
        step(row + 10)
    assert optimizer.state[table.weight]["momentum_buffer"].to_dense()[:, 0].tolist() == [0, 1, 0, 0]


def test_arithmetic_is_counted_as_a_fallback_and_keeps_to_one_device(monkeypatch):
    x = MATRIX.to_sparse().to("tenun")
    with pytest.raises(RuntimeError, match="same device"):
        x @ DENSE
    with pytest.raises(RuntimeError, match="same device"):
        MATRIX.to("tenun") + MATRIX.long().to_sparse()
    monkeypatch.setenv("TENUN_FALLBACK", "error")
    with pytest.raises(NotImplementedError, match="TENUN_FALLBACK=error"):
        x @ DENSE.to("tenun")
