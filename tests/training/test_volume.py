"""Training of the volume network, on one simulated street."""

import numpy as np
import torch

from panochange.io.weights import load_weights
from panochange.survey.locating.volume.network import VolumeNetwork
from panochange.training.volume import __main__ as training
from panochange.training.volume.samples import Sample, draw_sample, load_street


def test_a_short_training_lowers_the_loss_and_writes_loadable_weights(tmp_path, monkeypatch):
    monkeypatch.setattr("panochange.training.volume.samples._POOL_SIZE", 2)
    monkeypatch.setattr("panochange.training.volume.streets._ROUTE_LENGTH_M", 20.0)
    monkeypatch.setattr(training, "_GRID_SHAPES", ((24, 24),))
    monkeypatch.setattr(training, "_FINAL_SHARE", 0)
    training.train_network(tmp_path / "volume.safetensors", tmp_path, street_count=1, step_count=12)
    trained = VolumeNetwork()
    trained.load_state_dict(load_weights(tmp_path / "volume.safetensors")[0])

    rng = np.random.default_rng(1)
    street = load_street(next(tmp_path.glob("*.npz")), rng)
    fields = zip(*(draw_sample(*street, (24, 24), rng) for _ in range(8)), strict=True)
    batch = Sample._make(torch.from_numpy(np.stack(field)) for field in fields)
    assert batch.centers.max() > 0.6 > 3 * batch.centers.mean()
    with torch.no_grad():
        before, after = (
            training.compute_losses(network(batch.features), batch).sum()
            for network in (VolumeNetwork(), trained)
        )
    assert after < 0.9 * before
