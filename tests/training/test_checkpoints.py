"""Checkpoints with Adam and with Muon's two parameter groups."""

import pytest
import torch
from timm.optim import Muon

from panochange.errors import PanochangeError
from panochange.io.weights import load_weights
from panochange.training.checkpoints import Checkpoint


def build_run(output_path):
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Conv2d(4, 8, 3), torch.nn.Conv2d(8, 4, 3))
    optimizer = Muon(
        [
            {"params": [layer.weight for layer in model], "nesterov": True},
            {"params": [layer.bias for layer in model], "use_fallback": True},
        ]
    )
    return model, optimizer, Checkpoint(output_path, {"seed": 0}, model, optimizer)


def run_steps(model, optimizer, steps):
    for step in steps:
        torch.manual_seed(step)
        optimizer.zero_grad()
        model(torch.randn(2, 4, 8, 8)).square().mean().backward()
        optimizer.step()


def test_muon_resumes_to_identical_weights(tmp_path):
    expected_model, optimizer, checkpoint = build_run(tmp_path / "weights")
    run_steps(expected_model, optimizer, range(2))
    checkpoint.save(2)
    run_steps(expected_model, optimizer, range(2, 5))

    model, optimizer, checkpoint = build_run(tmp_path / "weights")
    assert checkpoint.resume() == (2, {})
    run_steps(model, optimizer, range(2, 5))
    torch.testing.assert_close(model.state_dict(), expected_model.state_dict(), rtol=0, atol=0)


def test_state_is_keyed_by_model_parameter_index(tmp_path):
    model, optimizer, checkpoint = build_run(tmp_path / "weights")
    run_steps(model, optimizer, range(1))
    checkpoint.save(1)
    assert {name for name in load_weights(checkpoint.path)[0] if name[0].isdigit()} == {
        *("0/momentum", "1/step", "1/exp_avg", "1/exp_avg_sq"),
        *("2/momentum", "3/step", "3/exp_avg", "3/exp_avg_sq"),
    }


def test_corrupt_checkpoint_is_ignored_only_with_overwrite(tmp_path):
    model = torch.nn.Linear(1, 1)
    checkpoint = Checkpoint(tmp_path / "weights", {}, model, torch.optim.Adam(model.parameters()))
    checkpoint.save(7, {"best": 1})
    assert checkpoint.resume() == (7, {"best": 1})
    checkpoint.path.write_bytes(checkpoint.path.read_bytes()[:-3])
    with pytest.raises(PanochangeError, match="`overwrite`"):
        checkpoint.resume()
    assert checkpoint.resume(overwrite=True) == (0, {})
